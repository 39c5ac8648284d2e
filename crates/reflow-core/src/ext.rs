use crate::combinators::{Catch, KeepInput, Named, Skip, WithOptions, WithResolve, WithSettle};
use crate::wrapper::Wrapped;
use crate::{BoxNode, Context, Name, Node, Result, Retry, RunOptions, Settled, Wrapper, chain, fallback, with_retry};

/// Methods that every [`Node`] has.
///
/// Only [`then`](Self::then) and [`or`](Self::or) add a step to the trace. The others change the
/// node that they wrap, which keeps its name and path. Each goes around those before it.
pub trait NodeExt<I: Send, O: Send>: Node<I, O> + Sized {
    /// Runs `next` on this node's output: the method form of [`chain`].
    fn then<Out: Send>(self, next: impl Node<O, Out>) -> impl Node<I, Out> {
        chain(self, next)
    }

    /// Tries `other` if this node fails: the method form of [`fallback`].
    fn or(self, other: impl Node<I, O>) -> impl Node<I, O>
    where
        I: Clone,
    {
        fallback(self, other)
    }

    /// Tries the node again if it fails or refuses: the method form of [`with_retry`].
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let flaky = context_node(|(), cx| if cx.attempt() == 1 { Err("busy".into()) } else { Ok("done") });
    /// assert_eq!(run(&flaky.retry(3), ()).await?.value, "done");
    /// # Ok(()) }
    /// ```
    fn retry(self, policy: impl Into<Retry>) -> impl Node<I, O>
    where
        I: Clone,
    {
        with_retry(self, policy.into())
    }

    /// Puts a [`Wrapper`] of your own around the node.
    fn wrap<Out: Send>(self, wrapper: impl Wrapper<I, O, Out>) -> impl Node<I, Out> {
        Wrapped::new(self, wrapper)
    }

    /// Gives the node another name. A named graph inside another is its subgraph.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// assert_eq!(node(|n: u32| n * 2).named("double").name(), "double");
    /// ```
    fn named(self, name: impl Into<Name>) -> impl Node<I, O> {
        Named { node: self, name: name.into() }
    }

    /// Adds to the resolve phase; `resolve` runs before the node's own.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let length = node(|text: String| text.len()).with_resolve(|text, cx| {
    ///     if cx.last_hint("text.padded").is_some() {
    ///         *text = text.trim().into();
    ///     }
    ///     Ok(())
    /// });
    /// let input = Envelope::new(" abc ".to_string()).with_hint("text.padded", "came from a form");
    /// assert_eq!(run(&length, input).await?.value, 3);
    /// # Ok(()) }
    /// ```
    fn with_resolve<F>(self, resolve: F) -> impl Node<I, O>
    where
        F: Fn(&mut I, &mut Context) -> Result<()> + Send + Sync,
    {
        self.wrap(WithResolve(resolve))
    }

    /// Adds to the settle phase; `settle` sees what the node's own accepted or failed with. To
    /// see the input too, call it on [`keep_input`](Self::keep_input).
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let count = try_node(|text: &str| Ok(text.parse::<u32>()?)).with_settle(|count, cx| {
    ///     Ok(Settled::Done(count.unwrap_or_else(|error| {
    ///         cx.hint("count.unreadable", error.to_string());
    ///         0
    ///     })))
    /// });
    /// assert_eq!(run(&count, "many").await?.value, 0);
    /// # Ok(()) }
    /// ```
    fn with_settle<F>(self, settle: F) -> impl Node<I, O>
    where
        F: Fn(Result<O>, &mut Context) -> Result<Settled<O>> + Send + Sync,
    {
        self.wrap(WithSettle(settle))
    }

    /// Keeps a copy of the input, which a failure gives back through
    /// [`Failure::input`](crate::Failure::input), and which
    /// [`KeepInput::with_settle`] can compare with the output.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() {
    /// let parse = try_node(|text: String| Ok(text.parse::<u32>()?)).keep_input();
    /// let failure = run(&parse, "12x".to_string()).await.unwrap_err();
    /// assert_eq!(failure.input::<String>().unwrap(), "12x");
    /// # }
    /// ```
    fn keep_input(self) -> KeepInput<Self>
    where
        I: Clone + 'static,
    {
        KeepInput::new(self)
    }

    /// Makes the node's error its value, so that a fork or a [`map`](crate::map) keeps every
    /// branch's result. Interruptions still pass.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let parse = try_node(|text: &str| Ok(text.parse::<u32>()?));
    /// let (number, length) = run(&fork((parse.catch(), node(str::len))), "12x").await?.value;
    /// assert!(number.is_err() && length == 3);
    /// # Ok(()) }
    /// ```
    fn catch(self) -> impl Node<I, Result<O>> {
        self.wrap(Catch)
    }

    /// Skips the node when `condition` holds, and gives `reason` in the trace. The output is then
    /// `None`; or, with [`Skip::pass_through`], the input itself.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let fee = node(|total: u32| total / 10).skip_if("large orders ship free", |total, _| *total >= 100);
    /// assert_eq!(run(&fee, 50).await?.value, Some(5));
    /// assert_eq!(run(&fee, 150).await?.value, None);
    /// # Ok(()) }
    /// ```
    fn skip_if<F>(self, reason: impl Into<Name>, condition: F) -> Skip<Self, F>
    where
        F: Fn(&I, &Context) -> bool + Send + Sync,
    {
        Skip::new(self, reason.into(), condition)
    }

    /// Fails the node with [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut) if it is still
    /// waiting after this long. Inside [`with_retry`](crate::with_retry) that limits each attempt;
    /// around it, all of them together.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() {
    /// let stuck = async_node(|()| std::future::pending::<Result<()>>());
    /// let failure = run(&stuck.timeout(Duration::from_millis(5)), ()).await.unwrap_err();
    /// assert_eq!(failure.kind(), ErrorKind::TimedOut);
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    fn timeout(self, timeout: std::time::Duration) -> impl Node<I, O> {
        self.wrap(crate::combinators::Timeout(timeout))
    }

    /// Makes each call wait its turn at a [`Limit`](crate::Limit). Put it inside
    /// [`with_retry`](crate::with_retry), so that every attempt counts.
    #[cfg(feature = "limit")]
    fn limited(self, limit: crate::Limit) -> impl Node<I, O> {
        self.limited_by(move |_, _| limit.clone())
    }

    /// As [`limited`](Self::limited), with a limit chosen for each call: that of its
    /// [key](crate::Limit::for_key), or one with its [weight](crate::Limit::weight).
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let tokens = Limit::new().rate(90_000, std::time::Duration::from_secs(60));
    /// let ask = node(|(_tenant, prompt): (u32, &str)| prompt.to_uppercase())
    ///     .limited_by(move |(tenant, prompt), _| tokens.for_key(tenant).weight(prompt.len() as u64 / 4));
    /// assert_eq!(run(&ask, (7, "hello")).await?.value, "HELLO");
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "limit")]
    fn limited_by<F>(self, limit: F) -> impl Node<I, O>
    where
        F: Fn(&I, &Context) -> crate::Limit + Send + Sync,
    {
        self.wrap(crate::combinators::Limited(limit))
    }

    /// Keeps the node's answers in a [`Cache`](crate::Cache), and runs it only for a call that has none.
    ///
    /// Two calls are equal if they have the same `name`, `version`, types, input, hints and tags.
    /// Raise `version` when the node changes. Equal calls in flight run once. An error is never kept,
    /// nor is the output of a call that waited for a signal or read an [extension](Context::extension)
    /// from outside the node. An output that a settle refuses is forgotten.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let cache = Cache::in_memory(1000);
    /// let length = node(str::len).cached(&cache, "length", 1);
    /// run(&length, "four").await?;
    /// let again = run(&length, "four").await?;
    /// assert!(again.value == 4 && again.trace().find("len").unwrap().attribute("cache.hit").is_some());
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "journal")]
    fn cached<N: Into<Name>>(self, cache: &crate::Cache, name: N, version: u32) -> impl Node<I, O> + use<Self, I, O, N>
    where
        I: serde::Serialize,
        O: serde::Serialize + serde::de::DeserializeOwned,
    {
        self.wrap(crate::journal::Cached::new::<I, O>(cache.clone(), name.into(), version))
    }

    /// Adds [`RunOptions`], made afresh for each call, for this node and all inside it.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// struct Region(&'static str);
    /// let region = compose("region", (), async |(), (), cx| Ok(cx.extension::<Region>().map(|r| r.0)));
    /// let in_europe = region.with_options(|_| RunOptions::new().extension(Region("eu")));
    /// assert_eq!(run(&in_europe, ()).await?.value, Some("eu"));
    /// # Ok(()) }
    /// ```
    fn with_options<F>(self, options: F) -> impl Node<I, O>
    where
        F: Fn(&Context) -> RunOptions + Send + Sync,
    {
        self.wrap(WithOptions(options))
    }

    /// Hides the node's type, so that different nodes fit in one `Vec` or `match`.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let steps = vec![node(|n: u32| n + 1).boxed(), node(|n: u32| n * 2).boxed()];
    /// assert_eq!(run(&pipeline("math", steps), 20).await?.value, 42);
    /// # Ok(()) }
    /// ```
    fn boxed(self) -> BoxNode<I, O>
    where
        Self: 'static,
        I: 'static,
        O: 'static,
    {
        BoxNode::new(self)
    }

    /// Makes the node a tower `Service`, each call of which is a [`run`](crate::run).
    /// See [`NodeService`](crate::NodeService).
    #[cfg(feature = "tower")]
    fn into_service(self) -> crate::NodeService<I, O>
    where
        Self: 'static,
        I: 'static,
        O: 'static,
    {
        crate::NodeService(self.boxed())
    }
}

impl<I: Send, O: Send, N: Node<I, O>> NodeExt<I, O> for N {}
