use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use reflow_core::{Envelope, Node, Retry, RunOptions, Shape};

use crate::codec::{Payload, RESULT_LIMIT, encode, open, raw};
use crate::domain::Domain;
use crate::error::{OutboxError, Result};
use crate::kind::Kind;
use crate::lease::Outcome;
use crate::outline::Outline;
use crate::testing::Tap;

/// How a run ended, and what it leaves behind.
type Ran = (reflow_core::Result<()>, Outcome);
/// Fails if the input does not decode.
type Run = dyn Fn(&str, RunOptions) -> Result<BoxFuture<'static, Ran>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Route {
    pub run: Arc<Run>,
    pub outline: Arc<Outline>,
    pub shape: Arc<Shape>,
}

/// Which graph runs each kind of job. Cheap to clone.
#[derive(Clone)]
#[must_use]
pub struct Router {
    pub(crate) routes: BTreeMap<&'static str, Route>,
    pub(crate) retry: Retry,
    pub(crate) tap: Option<Arc<dyn Tap>>,
    twice: Option<&'static str>,
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        let router = Self { routes: BTreeMap::new(), retry: Retry::attempts(1), tap: None, twice: None };
        router.backoff(Duration::from_secs(5), Duration::from_hours(1))
    }

    /// Runs jobs of this kind with `node`. To observe their runs or give them extensions, wrap the
    /// node in [`with_options`](reflow_core::NodeExt::with_options).
    pub fn route<I: Payload, O: Payload>(mut self, kind: Kind<I, O>, node: impl Node<I, O> + 'static) -> Self {
        let shape = Arc::new(node.shape());
        let outline = Arc::new(Outline::of(&shape));
        let node = Arc::new(node);
        let run = Arc::new(move |input: &str, options| -> Result<BoxFuture<'static, Ran>> {
            let input = open(input, format_args!("the input of this {:?} job", kind.name()))?;
            Ok(Box::pin(run(node.clone(), input, options, kind.domain)))
        });
        if self.routes.insert(kind.name(), Route { run, outline, shape }).is_some() {
            self.twice = Some(kind.name());
        }
        self
    }

    /// A failed job waits up to `first`, and twice as long after each next failure, up to `longest`.
    /// A longer wait that the error carries wins. Default: 5 seconds, up to 1 hour.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { retry: self.retry.backoff(first, longest), ..self }
    }

    pub(crate) fn find(&self, kind: &str) -> Result<&Route> {
        self.routes.get(kind).ok_or_else(|| OutboxError::invalid(format!("no route for jobs of kind {kind:?}")))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.twice.map_or(Ok(()), |kind| Err(OutboxError::invalid(format!("the kind {kind:?} has two routes"))))
    }
}

async fn run<I: Payload, O: Payload>(
    node: Arc<impl Node<I, O>>,
    input: Envelope<I>,
    options: RunOptions,
    domain: Option<Domain>,
) -> Ran {
    let (error, context) = match options.run(&*node, input).await {
        Ok(output) => match encode(&output, "the job's output", RESULT_LIMIT) {
            Ok(text) => return (Ok(()), Outcome { envelope: Some(raw(text)), ..Outcome::default() }),
            Err(error) => (reflow_core::Error::permanent(error), output.map(drop)),
        },
        Err(failure) => failure.into_envelope().into_parts(),
    };
    let envelope = encode(&context, "the job's trace", RESULT_LIMIT).ok().map(raw);
    let outcome =
        Outcome { cause: Some(format!("{error:?}")), envelope, error: domain.and_then(|domain| (domain.save)(&error)) };
    (Err(error), outcome)
}

impl Default for Router {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.routes.keys()).finish()
    }
}
