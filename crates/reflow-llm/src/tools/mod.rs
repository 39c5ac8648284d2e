//! Files and the shell, for any agent.

mod files;
mod jail;
mod offer;
mod search;
mod shell;

pub use files::{FileEdit, Files};
pub use shell::Shell;
