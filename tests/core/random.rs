//! Random graphs, and all that can be told of a run of one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_core::{Hint, Item, Observer, Path, Repeated, Step};
use tokio::time::{Instant, sleep};

use crate::support::*;

pub type Graph = BoxNode<u32, u32>;

/// Every wait is a multiple of this many milliseconds, and no timeout is.
const TICK: u64 = 1024;

fn mix(parts: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish() as u32
}

/// How a graph differs from the plain one of its seed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variation {
    None,
    /// Neutral wrappers stand in random places.
    Wrappers(u64),
    /// The leaves wait for other times.
    Timing(u64),
    /// Random subgraphs run inside another step, in this way.
    Moved(u64, Way),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Context,
    Run,
    Envelope,
    Spawned,
    Pool,
    Stream,
}

pub struct Builder {
    structure: Rng,
    changes: Rng,
    variation: Variation,
    /// Whether no branch fails, so that nothing depends on which does so first.
    catches_branches: bool,
    /// What each call of a leaf found in force.
    pub calls: Log,
}

impl Builder {
    pub fn new(seed: u64, variation: Variation, catches_branches: bool) -> Self {
        let changes = match variation {
            Variation::None => 0,
            Variation::Wrappers(seed) | Variation::Timing(seed) | Variation::Moved(seed, _) => seed,
        };
        let (structure, changes) = (Rng::with_seed(seed), Rng::with_seed(changes));
        Self { structure, changes, variation, catches_branches, calls: Log::default() }
    }

    pub fn build(&mut self) -> Graph {
        self.graph(0)
    }

    fn graph(&mut self, depth: u32) -> Graph {
        let (id, next) = (self.structure.u32(..), depth + 1);
        // Without the feature, a backoff would take real time.
        let backoff = ms(if cfg!(feature = "tokio") { TICK } else { 0 });
        let policy = Retry::attempts(2 + id % 2).backoff(backoff, backoff).without_jitter();
        let kind = if depth > 4 || self.structure.u32(..7) < depth { 99 } else { self.structure.u32(..22) };
        let graph = match kind {
            0..=2 => self.graph(next).then(self.graph(next)).boxed(),
            3 => {
                let (link, last) = (self.graph(next).then(self.graph(next)), self.graph(next));
                match self.variation {
                    Variation::Wrappers(_) => self.vary(link.boxed()).then(last).boxed(),
                    _ => link.then(last).boxed(),
                }
            }
            4 => pipeline("line", vec![self.graph(next), self.graph(next)]).boxed(),
            5 => fork_join((self.branch(next), self.branch(next)), mix).boxed(),
            6 => fork(vec![self.branch(next), self.branch(next)]).then(node(mix).named("join")).boxed(),
            7 => {
                let spread = node(|n: u32| vec![n, mix(n), mix((n, n))]).named("spread");
                pipeline("each", (spread, map(self.branch(next), 2), node(mix).named("join"))).boxed()
            }
            8 => dag("dag", |steps, input| {
                let (left, right) = (steps.add(self.branch(next), input), steps.add(self.branch(next), input));
                let after = steps.add(self.branch(next), left);
                steps.add(node(mix).named("join"), (after, right))
            })
            .boxed(),
            9 => repeat(self.graph(next), 2, |_, n| n % 4 == 0).then(node(|all: Repeated<u32>| all.value)).boxed(),
            10..=12 => self.graph(next).retry(policy).boxed(),
            13 => self.graph(next).or(self.graph(next)).boxed(),
            14 => caught(self.graph(next)),
            15 => self.graph(next).skip_if("it is even", |n, _| n % 2 == 0).pass_through().boxed(),
            16 => compose("body", (self.graph(next), self.graph(next)), async |(first, second), n: u32, cx| {
                cx.hint("body", "began");
                let n = cx.run(first, n).await?;
                cx.run(if n % 2 == 0 { first } else { second }, n).await
            })
            .boxed(),
            17 => self.graph(next).named(["a", "chain"][id as usize % 2]).boxed(),
            18 => self.graph(next).with_settle(move |outcome, cx| judge(id, outcome, cx)).boxed(),
            19 => self.graph(next).with_options(move |_| RunOptions::new().extension(id)).boxed(),
            20 if matches!(self.variation, Variation::Timing(_)) => self.graph(next),
            // The odd part keeps it from falling due together with a wait, or with a timeout inside it.
            #[cfg(feature = "tokio")]
            20 => self.graph(next).timeout(ms(u64::from(id % 4) * TICK + (1 << depth))).boxed(),
            21 if !self.catches_branches => race([self.graph(next), self.graph(next)]).boxed(),
            _ => {
                let pace = if let Variation::Timing(pace) = self.variation { pace } else { 0 };
                let leaf = Leaf { id, pace, origin: self.feels_time().then(Instant::now), calls: self.calls.clone() };
                if id % 3 == 0 { tool_node(leaf).boxed() } else { leaf.boxed() }
            }
        };
        self.vary(graph)
    }

    /// A moved subgraph need not see the hints and the attempt around it, so it goes by the clock instead.
    fn feels_time(&self) -> bool {
        matches!(self.variation, Variation::Moved(..))
    }

    fn branch(&mut self, depth: u32) -> Graph {
        let graph = self.graph(depth);
        if self.catches_branches { caught(graph) } else { graph }
    }

    fn vary(&mut self, mut graph: Graph) -> Graph {
        match self.variation {
            Variation::Wrappers(_) => {
                while self.changes.u32(..5) < 2 {
                    // An observer has a retry yield, which may change which branch fails first.
                    graph = neutral(self.changes.usize(..NEUTRAL - usize::from(!self.catches_branches)), graph);
                }
                graph
            }
            Variation::Moved(_, way) if self.changes.u32(..3) == 0 => moved(graph, way),
            _ => graph,
        }
    }
}

fn caught(graph: Graph) -> Graph {
    let recover = |outcome: Result<u32>| outcome.unwrap_or_else(|error| mix((error.kind(), error.is_permanent())));
    graph.catch().then(node(recover).named("recover")).boxed()
}

fn judge(id: u32, outcome: Result<u32>, cx: &mut Context) -> Result<Settled<u32>> {
    match mix((id, outcome.as_ref().ok())) % 8 {
        0 => {
            cx.hint("refused", id.to_string());
            Ok(Settled::Retry)
        }
        1 => Ok(Settled::Done(outcome.unwrap_or(id))),
        _ => outcome.map(Settled::Done),
    }
}

/// Waits, hints, tags, fails, refuses or panics, by its input and by what it sees.
struct Leaf {
    id: u32,
    pace: u64,
    origin: Option<Instant>,
    calls: Log,
}

impl Tool<u32, u32> for Leaf {
    async fn call(&self, input: u32, cx: &mut Context) -> Result<u32> {
        let seen = match self.origin {
            Some(origin) => {
                let (location, extensions) = (cx.location(), Vec::from_iter(cx.extensions::<u32>()));
                let names = Vec::from_iter(location.iter().map(|step| &**step.name()).filter(|&name| name != "items"));
                #[cfg(feature = "tokio")]
                let extensions = (extensions, cx.deadline().map(|at| at - origin));
                self.calls.push(format!("{names:?} got {input} with {extensions:?}"));
                mix(origin.elapsed())
            }
            None => {
                let hints = Vec::from_iter(cx.hints().map(ToString::to_string));
                let latest = cx.last_hint("seen").map(Hint::message);
                mix((hints, latest, Vec::from_iter(cx.tags()), cx.tag("last"), cx.attempt(), cx.path()))
            }
        };
        let n = mix((self.id, input, seen));
        match n % 4 {
            0 => cx.hint("seen", n.to_string()),
            1 => cx.set_tag("last", n.to_string()),
            _ => cx.attribute("n", n),
        }
        if let ticks @ 1.. = u64::from(mix((n, self.pace)) % 4) {
            sleep(ms(ticks * TICK)).await;
        }
        match n / 4 % 40 {
            0..=2 => Err(format!("error {n}").into()),
            3 => Err(Error::permanent(format!("error {n}"))),
            4 => quiet_panic(),
            _ => Ok(n),
        }
    }

    fn name(&self) -> reflow_core::Name {
        ["a", "b"][self.id as usize % 2].into()
    }
}

impl Node<u32, u32> for Leaf {
    async fn act(&self, input: u32, cx: &mut Context) -> Result<u32> {
        self.call(input, cx).await
    }

    async fn settle(&self, outcome: Result<u32>, cx: &mut Context) -> Result<Settled<u32>> {
        judge(self.id, outcome, cx)
    }

    fn name(&self) -> reflow_core::Name {
        Tool::name(self)
    }
}

pub const NEUTRAL: usize = 13;

/// One of the wrappers that are to change nothing. The last adds an observer.
pub fn neutral(which: usize, graph: Graph) -> Graph {
    struct Unused;
    match which {
        0 => Arc::new(graph).boxed(),
        1 => Lent(graph).boxed(),
        2 => graph.wrap(Forward).boxed(),
        3 => graph.with_resolve(|_, _| Ok(())).boxed(),
        4 => graph.with_settle(|outcome, _| outcome.map(Settled::Done)).boxed(),
        5 => graph.keep_input().boxed(),
        6 => graph.keep_input().with_settle(|_, outcome, _| outcome.map(Settled::Done)).boxed(),
        #[cfg(feature = "tokio")]
        7 => graph.timeout(Duration::MAX).boxed(),
        #[cfg(feature = "full")]
        8 => graph.limited(Limit::new().concurrency(10_000)).boxed(),
        9 => graph.with_options(|_| RunOptions::new().cancel_on(std::future::pending::<()>())).boxed(),
        10 => graph.with_options(|_| RunOptions::new().extension(Unused)).boxed(),
        #[cfg(feature = "full")]
        11 => graph.wrap(Miss).boxed(),
        12 => graph.with_options(|_| RunOptions::new().observe(Ear::default())).boxed(),
        _ => graph.boxed(),
    }
}

/// A cache that is new for each call.
#[cfg(feature = "full")]
struct Miss;

#[cfg(feature = "full")]
impl Wrapper<u32, u32> for Miss {
    async fn around(&self, node: &impl Node<u32, u32>, input: u32, cx: &mut Context) -> Result<u32> {
        node.cached(&Cache::in_memory(1), "miss", 1).perform(input, cx).await
    }
}

/// Stands for its node through a reference, as a user's own pointer type would.
struct Lent(Graph);

impl Node<u32, u32> for Lent {
    async fn act(&self, input: u32, cx: &mut Context) -> Result<u32> {
        self.perform(input, cx).await
    }

    async fn perform(&self, input: u32, cx: &mut Context) -> Result<u32> {
        Node::perform(&&self.0, input, cx).await
    }

    fn name(&self) -> reflow_core::Name {
        self.0.name()
    }

    fn shape(&self) -> reflow_core::Shape {
        self.0.shape()
    }

    fn role(&self) -> reflow_core::Role {
        Node::role(&&self.0)
    }
}

/// A step named `moved` that runs `graph` in one of the ways to spell that.
pub fn moved(graph: Graph, way: Way) -> Graph {
    let body = compose("moved", (graph, way), async |(graph, way), n: u32, cx| {
        let output = match way {
            Way::Context => return cx.run(graph, n).await,
            Way::Run => run(graph, n).await,
            Way::Envelope => run::<u32, u32>(graph, cx.envelope(n)).await,
            Way::Spawned => {
                // Made here, and first polled in another task.
                let mut results = pool(graph.clone(), from_iter([n]), 1);
                tokio::spawn(async move { results.next().await }).await?.unwrap()
            }
            Way::Pool => pool(graph.clone(), from_iter([n]), 2).next().await.unwrap(),
            Way::Stream => stream(Items(graph.clone()), n).next().await.unwrap(),
        };
        Ok(output?.value)
    });
    body.boxed()
}

struct Items(Graph);

impl StreamNode<u32, u32> for Items {
    fn act(&self, input: u32) -> impl futures::Stream<Item = Result<u32>> + Send {
        futures::stream::iter([Ok(input)])
    }

    async fn settle(&self, item: Result<u32>, cx: &mut Context) -> Result<Option<u32>> {
        cx.run(&self.0, item?).await.map(Some)
    }

    fn name(&self) -> reflow_core::Name {
        "items".into()
    }
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn push(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub fn sorted(&self) -> Vec<String> {
        let mut lines = self.lines();
        lines.sort();
        lines
    }
}

/// Logs all that it hears. A step that is not directly under the one it was announced to is `astray`.
#[derive(Clone, Default)]
pub struct Ear {
    pub log: Log,
    pub astray: Log,
    path: Path,
}

impl Observer for Ear {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        let path = cx.location();
        let mut outer = path[..path.len() - 1].iter().filter(|segment| !segment.name().is_empty());
        if !self.path.iter().filter(|segment| !segment.name().is_empty()).eq(&mut outer) {
            self.astray.push(format!("{path} in {}", self.path));
        }
        self.log.push(format!("{path} starts as {:?} on attempt {}", step.kind(), step.attempt()));
        Some(Arc::new(Self { path, ..self.clone() }))
    }

    fn hint(&self, hint: &Hint, _: &Context) {
        self.log.push(format!("{} leaves {hint}", self.path));
    }

    fn retry(&self, path: &str, attempt: u32, error: &Error, wait: Duration) {
        self.log.push(format!("{path} in {} gets attempt {attempt} in {wait:?} after {error:?}", self.path));
    }

    fn finish(&self, step: &Step, cx: &Context) {
        self.log.push(format!("{} ends at {} as {}", self.path, cx.path(), describe(step)));
    }
}

fn describe(step: &Step) -> String {
    let flags = (step.kind(), step.attempt(), step.is_cause(), step.refused_output(), step.skip_reason());
    format!("{} {flags:?} {:?} {:?} {:?}", step.status(), step.error(), step.hints(), step.attributes())
}

/// All that a caller can tell of a result, but for its times.
pub fn story(item: Item<u32>) -> Vec<String> {
    let (outcome, context) = match item {
        Ok(output) => (Ok(output.value), output.map(drop)),
        Err(failure) => {
            let error = (failure.to_string(), failure.kind(), failure.error().is_permanent());
            (Err(error), failure.into_envelope().map(drop))
        }
    };
    let (hints, tags) = (Vec::from_iter(context.hints()), Vec::from_iter(context.tags()));
    let steps = context.trace().paths().map(|(path, step)| format!("{path} {}", describe(step)));
    [format!("{outcome:?}"), format!("{hints:?}"), format!("{tags:?}")].into_iter().chain(steps).collect()
}

/// Shows the first line that differs, where `assert_eq` would show hundreds.
#[track_caller]
pub fn assert_same(left: &[String], right: &[String]) {
    let first = (0..left.len().max(right.len())).find(|&line| left.get(line) != right.get(line));
    assert!(first.is_none(), "line {first:?} differs:\n{:#?}", first.map(|line| (left.get(line), right.get(line))));
}
