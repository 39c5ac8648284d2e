//! Runs the samples in the pages of the manual that need the adapter crates. The root package runs core's.

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../../docs/agents.md")]
    mod agents {}

    #[doc = include_str!("../../docs/memory.md")]
    mod memory {}

    #[doc = include_str!("../../docs/models.md")]
    mod models {}

    #[doc = include_str!("../../docs/opentelemetry.md")]
    mod opentelemetry {}

    #[doc = include_str!("../../docs/outbox.md")]
    mod outbox {}

    #[doc = include_str!("../../docs/recipes.md")]
    mod recipes {}

    #[doc = include_str!("../../docs/sagas.md")]
    mod sagas {}

    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}

    #[doc = include_str!("../../docs/tools.md")]
    mod tools {}

    #[doc = include_str!("../../docs/workflow-files.md")]
    mod workflow_files {}
}
