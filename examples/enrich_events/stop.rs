//! Ctrl-C: calls in flight finish, and those that wait for their turn are left for the next run.

use std::sync::Arc;

use tokio::signal::ctrl_c;
use tokio::sync::{RwLock, RwLockReadGuard, SetOnce};

/// The exit status that shells give to Ctrl-C.
pub const INTERRUPTED: u8 = 130;

#[derive(Clone, Default)]
pub struct Stop {
    asked: Arc<SetOnce<()>>,
    /// Each call holds it for reading. A writer waits for those, and lets no more begin.
    calls: Arc<RwLock<()>>,
    idle: Arc<SetOnce<()>>,
}

impl Stop {
    pub fn on_ctrl_c() -> Self {
        let stop = Self::default();
        tokio::spawn(stop.clone().watch());
        stop
    }

    async fn watch(self) -> std::io::Result<()> {
        ctrl_c().await?;
        let _ = self.asked.set(());
        let drain = async {
            let _closed = self.calls.write().await;
            let _ = self.idle.set(());
            std::future::pending().await
        };
        let again = async {
            eprintln!("finishing the calls in flight; press Ctrl-C again to leave at once");
            ctrl_c().await
        };
        tokio::select! {
            biased;
            () = drain => {}
            again = again => again?,
        }
        std::process::exit(INTERRUPTED.into())
    }

    /// A call's leave to begin, to be held until it ends.
    pub async fn admit(&self) -> RwLockReadGuard<'_, ()> {
        self.calls.read().await
    }

    pub fn is_asked(&self) -> bool {
        self.asked.initialized()
    }

    /// Completes at Ctrl-C.
    pub fn asked(&self) -> impl Future<Output = ()> + use<> {
        once(self.asked.clone())
    }

    /// Completes after Ctrl-C, once no call is in flight.
    pub fn idle(&self) -> impl Future<Output = ()> + use<> {
        once(self.idle.clone())
    }
}

async fn once(moment: Arc<SetOnce<()>>) {
    moment.wait().await;
}
