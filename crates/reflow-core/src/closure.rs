//! Nodes made from functions and closures.

use std::future::ready;

use crate::{Context, Name, Node, Result};

/// A node from a function that cannot fail.
///
/// It is named after the function; a closure, after the function that it is written in. Add the
/// other phases with [`with_resolve`](crate::NodeExt::with_resolve) and
/// [`with_settle`](crate::NodeExt::with_settle).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let double = node(|n: u32| n * 2);
/// assert_eq!(run(&double, 21).await?.value, 42);
/// # Ok(()) }
/// ```
#[doc(alias = "Pass", alias = "Func")]
pub fn node<I: Send, O: Send, F>(act: F) -> impl Node<I, O>
where
    F: Fn(I) -> O + Send + Sync,
{
    Calling { name: Name::of::<F>(), act: move |input, _: &mut Context| ready(Ok(act(input))) }
}

/// A node from a function that can fail.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let parse = try_node(|text: String| Ok(text.parse::<u32>()?));
/// assert_eq!(run(&parse, "42".to_string()).await?.value, 42);
/// # Ok(()) }
/// ```
#[doc(alias = "Lift")]
pub fn try_node<I: Send, O: Send, F>(act: F) -> impl Node<I, O>
where
    F: Fn(I) -> Result<O> + Send + Sync,
{
    Calling { name: Name::of::<F>(), act: move |input, _: &mut Context| ready(act(input)) }
}

/// A node from a function that can fail, and that reads or leaves hints as it works.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let clamp = context_node(|n: u32, cx| {
///     if n > 100 {
///         cx.hint("score.clamped", format!("it was {n}"));
///     }
///     Ok(n.min(100))
/// });
/// assert!(run(&clamp, 250).await?.last_hint("score.clamped").is_some());
/// # Ok(()) }
/// ```
pub fn context_node<I: Send, O: Send, F>(act: F) -> impl Node<I, O>
where
    F: Fn(I, &mut Context) -> Result<O> + Send + Sync,
{
    Calling { name: Name::of::<F>(), act: move |input, cx: &mut Context| ready(act(input, cx)) }
}

/// A node from an async function that can fail.
///
/// For one that captures a client or needs the [`Context`], use [`async_context_node`].
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// async fn fetch(id: u32) -> Result<String> {
///     Ok(format!("account {id}"))
/// }
/// assert_eq!(run(&async_node(fetch), 7).await?.value, "account 7");
/// # Ok(()) }
/// ```
pub fn async_node<I: Send, O: Send, F, Work>(act: F) -> impl Node<I, O>
where
    F: Fn(I) -> Work + Send + Sync,
    Work: Future<Output = Result<O>> + Send,
{
    Calling { name: Name::of::<F>(), act: move |input, _: &mut Context| act(input) }
}

/// A node from an async closure that captures what it needs, and is lent the [`Context`].
///
/// Each call runs a clone of the closure, so capture what is cheap to clone: a client, an `Arc`,
/// a reference. To lend something as it is, use [`compose`](crate::compose).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[derive(Clone)] struct Client;
/// # impl Client { async fn get(&self, id: u32) -> Result<String> { Ok(format!("account {id}")) } }
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// # let client = Client;
/// let fetch = async_context_node(async move |id: u32, cx| {
///     cx.attribute("account.id", id);
///     client.get(id).await
/// });
/// assert_eq!(run(&fetch, 7).await?.value, "account 7");
/// # Ok(()) }
/// ```
pub fn async_context_node<I: Send, O: Send, F>(act: F) -> impl Node<I, O>
where
    // The first bound lets the compiler infer the closure's types; the second makes it `Send`.
    F: AsyncFn(I, &mut Context) -> Result<O> + Clone + Send + Sync,
    F: for<'a> Call<'a, I, O>,
{
    Cloning { name: Name::of::<F>(), act }
}

/// An async closure whose future is `Send`. Stable Rust can say that only of a call that consumes it.
pub trait Call<'a, I, O> {
    type Work: Future<Output = Result<O>> + Send;

    fn call(self, input: I, cx: &'a mut Context) -> Self::Work;
}

impl<'a, I, O, F: FnOnce(I, &'a mut Context) -> Work, Work: Future<Output = Result<O>> + Send> Call<'a, I, O> for F {
    type Work = Work;

    fn call(self, input: I, cx: &'a mut Context) -> Work {
        self(input, cx)
    }
}

struct Cloning<F> {
    name: Name,
    act: F,
}

impl<I: Send, O: Send, F: for<'a> Call<'a, I, O> + Clone + Send + Sync> Node<I, O> for Cloning<F> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        crate::combinators::unnested(Call::call(self.act.clone(), input, cx)).await
    }

    fn name(&self) -> Name {
        self.name.clone()
    }
}

/// A node for blocking or CPU-heavy work, which runs on tokio's blocking threads.
///
/// A call that has begun cannot be stopped: after a timeout or a cancel the step ends at once,
/// and the function runs on until it returns. So long, it keeps its place in any `Limit` around it.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use reflow_core::blocking_node;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let sum = blocking_node(|n: u64| Ok((1..=n).sum::<u64>()));
/// assert_eq!(run(&sum, 100).await?.value, 5050);
/// # Ok(()) }
/// ```
#[cfg(feature = "tokio")]
pub fn blocking_node<I, O, F>(act: F) -> impl Node<I, O>
where
    I: Send + 'static,
    O: Send + 'static,
    F: Fn(I) -> Result<O> + Send + Sync + 'static,
{
    let shared = std::sync::Arc::new(act);
    let act = move |input, cx: &mut Context| {
        let (act, caller, mut scope) = (shared.clone(), crate::scope::Caller::current(), cx.scope.clone());
        let permits = Vec::from_iter(scope.controls.iter().flat_map(|all| &all.permits).map(std::sync::Weak::upgrade));
        async move {
            // A set aborts on drop, so a call that still waits for a thread never starts.
            let mut call = tokio::task::JoinSet::new();
            call.spawn_blocking(move || {
                let _held = permits;
                caller.run(&mut scope, || act(input))
            });
            match call.join_next().await {
                Some(Ok(Some(outcome))) => outcome,
                Some(Err(lost)) if lost.is_panic() => Err(crate::Error::panicked(lost.into_panic())),
                _ => Err(crate::Error::cancelled()),
            }
        }
    };
    Calling { name: Name::of::<F>(), act }
}

struct Calling<F> {
    name: Name,
    act: F,
}

impl<I: Send, O: Send, F, Work> Node<I, O> for Calling<F>
where
    F: Fn(I, &mut Context) -> Work + Send + Sync,
    Work: Future<Output = Result<O>> + Send,
{
    #[inline]
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        (self.act)(input, cx)
    }

    #[inline]
    fn name(&self) -> Name {
        self.name.clone()
    }
}
