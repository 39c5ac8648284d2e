//! The samples of `docs/guide.md`, which `build.rs` has joined.

include!(concat!(env!("OUT_DIR"), "/guide.rs"));
