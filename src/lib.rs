//! Examples, tests and benchmarks that use Reflow through its public API.

/// The pages of the manual, so that their samples run as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}

    #[doc = include_str!("../docs/graphs.md")]
    mod graphs {}

    #[doc = include_str!("../docs/streams.md")]
    mod streams {}

    #[cfg(feature = "full")]
    #[doc = include_str!("../docs/failures.md")]
    mod failures {}

    #[cfg(feature = "full")]
    #[doc = include_str!("../docs/tower.md")]
    mod tower {}

    #[cfg(feature = "full")]
    #[doc = include_str!("../docs/journal.md")]
    mod journal {}

    #[cfg(feature = "full")]
    #[doc = include_str!("../docs/limits.md")]
    mod limits {}

    #[cfg(feature = "outbox")]
    #[doc = include_str!("../docs/cache.md")]
    mod cache {}

    #[doc = include_str!("../docs/observing.md")]
    mod observing {}

    #[cfg(feature = "full")]
    #[doc = include_str!("../docs/trace-page.md")]
    mod trace_page {}

    #[doc = include_str!("../docs/go-reflow.md")]
    mod go_reflow {}
}
