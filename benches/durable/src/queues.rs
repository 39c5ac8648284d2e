//! The outbox alone: latency, several workers, limits, waiters and signals.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use reflow_core::prelude::*;
use reflow_outbox::{Kind, Outbox, Router, Signal, Worker};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use crate::river::with_pool;
use crate::{Server, median, report};

/// Sleeps for this many milliseconds.
const SLEEP: Kind<u64, ()> = Kind::new("sleep");
const NOTE: Kind<(), ()> = Kind::new("note");

fn sleeper() -> Router {
    let nap = async_node(async |millis: u64| {
        sleep(Duration::from_millis(millis)).await;
        Ok(())
    });
    Router::new().route(SLEEP, nap)
}

/// A worker that also tells when each `NOTE` job starts.
async fn noting(outbox: &Outbox) -> (Worker, UnboundedReceiver<Instant>) {
    let (started, starts) = unbounded_channel();
    let router = sleeper().route(NOTE, node(move |()| started.send(Instant::now()).unwrap()));
    (outbox.worker(router).start().await.unwrap(), starts)
}

pub async fn commit_to_start(server: &Server) {
    let outbox = server.outbox().await;
    let ((worker, mut starts), mut times) = (noting(&outbox).await, Vec::new());
    for round in 0..100 {
        sleep(Duration::from_millis(15 + round * 7 % 30)).await;
        let committing = with_pool!(outbox.pool(), pool => {
            let mut tx = pool.begin().await.unwrap();
            outbox.enqueue_in(&mut tx, NOTE.job(())).await.unwrap();
            let committing = Instant::now();
            tx.commit().await.unwrap();
            committing
        });
        times.push(starts.recv().await.unwrap() - committing);
    }
    worker.shutdown().await.unwrap();
    report("commit to start", format!("median {:.1?}", median(times)));
}

/// A worker process. It says when it is ready, and stops when its input closes.
pub async fn serve(url: &str) {
    let worker = Outbox::open(url).await.unwrap().worker(sleeper()).queue("default", 20).start().await.unwrap();
    println!();
    let _ = tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await;
    worker.shutdown().await.unwrap();
}

/// 1,800 jobs that each wait 100 ms, 20 at once in each process.
pub async fn three_workers(server: &Server) {
    let time = async |processes| {
        let url = server.database().await;
        let (outbox, mut workers) = (Outbox::open(&url).await.unwrap(), Vec::new());
        for _ in 0..processes {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let mut worker =
                command.args(["--serve", &url]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            worker.stdout.as_mut().unwrap().read_u8().await.unwrap();
            workers.push(worker);
        }
        let began = Instant::now();
        let ids = outbox.enqueue_all((0..1800).map(|_| SLEEP.job(100))).await.unwrap();
        try_join_all(ids.into_iter().map(|id| outbox.wait(id))).await.unwrap();
        let time = began.elapsed();
        for mut worker in workers {
            assert!(worker.wait().await.unwrap().success());
        }
        time
    };
    let (one, three) = (time(1).await, time(3).await);
    report(
        "three worker processes",
        format!("{three:.2?} to {one:.2?} for one, {:.2} times", one.div_duration_f64(three)),
    );
}

/// With a limit below the worker's 100 slots, and with one that lets the first key fill them.
pub async fn behind_another_key(server: &Server) {
    for (jobs, at_once) in [(300, 2), (10_000, 2), (10_000, 1000)] {
        let outbox = server.outbox().await;
        outbox.enqueue_all((0..jobs).map(|_| SLEEP.job(100).concurrency("busy", at_once))).await.unwrap();
        let ((worker, mut starts), mut times) = (noting(&outbox).await, Vec::new());
        for _ in 0..10 {
            sleep(Duration::from_millis(70)).await;
            let began = Instant::now();
            outbox.enqueue(NOTE.job(()).concurrency("other", at_once)).await.unwrap();
            times.push(starts.recv().await.unwrap() - began);
        }
        worker.shutdown().await.unwrap();
        let what = format!("another key's job starts, behind {jobs} that run {at_once} at once");
        report(&what, format!("slowest of ten {:.1?}", times.iter().max().unwrap()));
    }
}

pub async fn waiters(server: &Server) {
    let outbox = server.outbox().await;
    let enqueue = async || {
        let mut times = Vec::new();
        for _ in 0..200 {
            sleep(Duration::from_millis(5)).await;
            let began = Instant::now();
            outbox.enqueue(NOTE.job(())).await.unwrap();
            times.push(began.elapsed());
        }
        median(times)
    };
    let ids = outbox.enqueue_all((0..2000).map(|_| NOTE.job(()))).await.unwrap();
    let (alone, mut waiters) = (enqueue().await, tokio::task::JoinSet::new());
    for id in ids {
        let outbox = outbox.clone();
        waiters.spawn(async move { outbox.wait(id).await });
    }
    report("enqueue beside 2,000 callers in wait", format!("median {:.2?} to {alone:.2?} with none", enqueue().await));
}

/// The time to send them all to one job, and then to run it.
pub async fn signals(server: &Server) {
    const TICK: Signal<u32> = Signal::new("tick");
    let outbox = server.outbox().await;
    let time = async |signals| {
        let take = repeat(TICK.wait().then(node(|((), _)| ())), signals, |_, _: &()| false);
        let router = Router::new().route(NOTE, take.then(node(drop)));
        let (id, began) = (outbox.enqueue(NOTE.job(())).await.unwrap(), Instant::now());
        for number in 0..signals as u32 {
            outbox.signal(id, &TICK, number).await.unwrap();
        }
        let sent = began.elapsed();
        outbox.run(id, &router, std::future::pending::<()>()).await.unwrap().output(NOTE).unwrap();
        (sent, began.elapsed() - sent)
    };
    time(200).await;
    let (few, many) = (time(200).await, time(2000).await);
    for (what, few, many) in [("sending", few.0, many.0), ("taking", few.1, many.1)] {
        let figures = format!("{many:.0?} to {few:.0?} for 200, {:.1} times", many.div_duration_f64(few));
        report(&format!("{what} 2,000 queued signals"), figures);
    }
}
