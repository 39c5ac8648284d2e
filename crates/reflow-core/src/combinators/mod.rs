//! Nodes made of other nodes.

mod catch;
mod chain;
mod compose;
mod fallback;
mod fork;
mod hooks;
mod keep_input;
#[cfg(feature = "limit")]
mod limit;
mod map;
mod named;
mod pipeline;
mod race;
mod repeat;
mod retry;
mod scoped;
mod skip;

pub(crate) use catch::Catch;
pub use chain::chain;
pub use compose::compose;
pub use fallback::fallback;
pub use fork::{Branches, fork, fork_join};
pub(crate) use hooks::{WithResolve, WithSettle};
pub use keep_input::KeepInput;
#[cfg(feature = "limit")]
pub use limit::Limit;
#[cfg(feature = "limit")]
pub(crate) use limit::Limited;
pub use map::map;

pub(crate) use named::Named;
pub use pipeline::{Steps, pipeline};
pub use race::race;
pub use repeat::{Exit, Repeated, converged, repeat};
pub use retry::{Retry, with_retry};
#[cfg(feature = "tokio")]
pub(crate) use scoped::Timeout;
pub(crate) use scoped::WithOptions;
pub use skip::Skip;

/// Keeps the futures of the nodes inside out of the enclosing node's own. Otherwise a graph only
/// five combinators deep would pass the compiler's depth limit. Chains, pipelines and retries do without,
/// so that a straight run allocates nothing.
#[inline]
pub(crate) fn unnested<'a, T>(work: impl Future<Output = T> + Send + 'a) -> futures_util::future::BoxFuture<'a, T> {
    Box::pin(work)
}
