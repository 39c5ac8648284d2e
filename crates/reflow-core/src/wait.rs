//! Waiting, on tokio's clock wherever there is one.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

pub(crate) async fn sleep(wait: Duration) {
    #[cfg(feature = "tokio")]
    if tokio::runtime::Handle::try_current().is_ok() {
        return tokio::time::sleep(wait).await;
    }
    // Other executors share no timer. Dropping `_awake` ends the thread early.
    let (_awake, alarm) = std::sync::mpsc::channel::<()>();
    let (ring, rung) = futures_channel::oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = alarm.recv_timeout(wait);
        drop(ring);
    });
    let _ = rung.await;
}

/// Lets other tasks run. Waking at once, unlike tokio's own yield, also rouses an idle thread.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|task| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(feature = "tokio")]
pub(crate) async fn until(time: tokio::time::Instant) {
    sleep(time.saturating_duration_since(tokio::time::Instant::now())).await;
}

/// `wait` from now, or thirty years where that would overflow.
#[cfg(feature = "tokio")]
pub(crate) fn after(wait: Duration) -> tokio::time::Instant {
    tokio::time::Instant::now() + wait.min(Duration::from_secs(30 * 365 * 86_400))
}
