//! One suite for both databases.

/// Makes a test on SQLite and one on Postgres of each named `async fn(Db)`.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                crate::support::patiently(super::$name(crate::support::Db::sqlite().await)).await;
            })*
        }

        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs scripts/test-services"]
            async fn $name() {
                crate::support::patiently(super::$name(crate::support::Db::postgres().await)).await;
            })*
        }
    };
}

mod answers;
mod cache;
mod checkpoints;
mod children;
mod connections;
mod deploys;
mod failures;
#[cfg(unix)]
mod faults;
mod inputs;
mod jobs;
mod leases;
mod limits;
mod model;
mod proxy;
#[cfg(unix)]
mod server;
mod signals;
mod sleep;
mod storage;
mod support;
mod transactions;
mod undo;
mod upgrade;
mod waits;
mod workers;
