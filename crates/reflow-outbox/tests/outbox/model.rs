//! A job that crashes anywhere ends as one that never crashed.
//!
//! Random graphs are crashed before and after each of their checkpoints. Between attempts their
//! collections are shuffled and their neutral wrappers change. Some die at their end, are undone, and
//! are sent again.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use reflow_core::Repeated;
use reflow_core::prelude::*;
use reflow_outbox::{Kind, Signal, Status, durable, idempotency_key, sleep};
use tokio::sync::Notify;

use crate::support::*;

type Graph = BoxNode<u64, u64>;

const ANSWER: Signal<u64> = Signal::new("answer");
/// From a label and an input to an output and the key that it was made under.
const CHILD: Kind<(u32, u64), (u64, String)> = Kind::new("child");
const UNDO: Kind<(u64, String), ()> = Kind::new("undo");
const VOID: Kind<(u32, u64), ()> = Kind::new("void");

fn mix(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one job has done to the outside.
#[derive(Clone, Default)]
struct World(Arc<(Mutex<Effects>, Notify)>);

#[derive(Default)]
struct Effects {
    /// The step and the input of each idempotency key.
    done: BTreeMap<String, (u32, u64)>,
    /// The keys of the steps that the graph has gone on from.
    passed: HashSet<String>,
    /// For each key that has been undone, the key that it was undone under.
    undone: BTreeMap<String, String>,
    /// Whether the steps with an even label have an undo.
    has_undos: bool,
    faults: Vec<String>,
    /// How many of the moments around a checkpoint have come, and at which to crash.
    moments: usize,
    crash_at: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Temper {
    Steady,
    FailsFirst,
    HangsFirst,
    Fails,
}

impl World {
    fn effects(&self) -> MutexGuard<'_, Effects> {
        self.0.0.lock().unwrap()
    }

    async fn moment(&self) {
        let crashes = {
            let mut effects = self.effects();
            effects.moments += 1;
            effects.crash_at == Some(effects.moments)
        };
        if crashes {
            self.0.1.notify_one();
            pending().await
        }
    }

    fn undo(&self) -> impl Node<String, ()> + use<> {
        compose("undo", self.clone(), async |world, key: String, cx| {
            let own = idempotency_key(cx).unwrap();
            if world.effects().undone.insert(key.clone(), own.clone()).is_some_and(|earlier| earlier != own) {
                world.effects().faults.push(format!("{key} was undone twice"));
            }
            world.effects().passed.insert(key);
            world.moment().await;
            Ok(())
        })
    }

    /// The key of an effect that stands, for a step that did not finish.
    fn find(&self) -> impl Node<(u32, u64), String> + use<> {
        let world = self.clone();
        node(move |asked| {
            let effects = world.effects();
            effects
                .done
                .iter()
                .find(|(key, done)| **done == asked && !effects.undone.contains_key(*key))
                .unwrap()
                .0
                .clone()
        })
    }

    fn is_undoable(&self, label: u32) -> bool {
        self.effects().has_undos && label.is_multiple_of(2)
    }

    fn call(&self, temper: Temper) -> impl Node<(u32, u64), (u64, String)> + use<> {
        compose("call", (self.clone(), temper), async |(world, temper), (label, input): (u32, u64), cx| {
            let key = idempotency_key(cx).unwrap();
            let earlier = world.effects().done.insert(key.clone(), (label, input));
            if world.effects().passed.contains(&key) || earlier.is_some_and(|earlier| earlier != (label, input)) {
                world.effects().faults.push(format!("{} ran again, or under another's key", cx.path()));
            }
            world.moment().await;
            match (temper, earlier) {
                (Temper::Fails, _) => Err(Error::from(key.clone())).inspect_err(|_| cx.hint("failed", key)),
                (Temper::FailsFirst, None) => Err("no reply".into()),
                (Temper::HangsFirst, None) => pending().await,
                _ => Ok((mix((label, input)), key)),
            }
        })
    }

    fn step(&self, name: &'static str, label: u32, temper: Temper) -> Graph {
        let step = durable(name, self.call(temper));
        let step = if self.is_undoable(label) { step.undo(UNDO).undo_unfinished(VOID) } else { step };
        node(move |input| (label, input)).then(step).then(self.saved()).boxed()
    }

    fn child(&self, label: u32) -> Graph {
        let child = if self.is_undoable(label) { CHILD.child().undo(UNDO) } else { CHILD.child() };
        node(move |input| (label, input)).then(child).then(self.saved()).boxed()
    }

    fn saved(&self) -> impl Node<(u64, String), u64> + use<> {
        compose("saved", self.clone(), async |world, (output, key): (u64, String), cx| {
            // A fallback that has got this far must not go back to its first way either.
            world.effects().passed.extend(cx.hints_with("failed").map(|hint| hint.message().into()).chain([key]));
            world.moment().await;
            Ok(output)
        })
    }
}

/// Builds the same graph from the same `shape`, whatever `attempt` is.
struct Builder {
    world: World,
    shape: Rng,
    attempt: Rng,
}

impl Builder {
    fn step(&mut self, temper: Temper) -> Graph {
        self.world.step(["a", "b"][self.shape.usize(..2)], self.shape.u32(..), temper)
    }

    fn graph(&mut self, depth: u32) -> Graph {
        let graph = self.bare(depth);
        match self.attempt.u8(..8) {
            0 => graph.timeout(HOUR).boxed(),
            1 => graph.with_settle(|output, _| output.map(Settled::Done)).boxed(),
            2 => graph.with_resolve(|_, _| Ok(())).boxed(),
            3 => Arc::new(graph.keep_input()).boxed(),
            _ => graph,
        }
    }

    /// Three elements, two of them equal, in this attempt's order.
    fn list(&mut self) -> impl Node<u64, Vec<u64>> + use<> {
        let mut offsets = [0, 0, 1];
        self.attempt.shuffle(&mut offsets);
        node(move |input: u64| offsets.map(|offset| mix((input, offset))).to_vec())
    }

    fn bare(&mut self, depth: u32) -> Graph {
        let sum = || node(|all: Vec<u64>| all.into_iter().fold(0, u64::wrapping_add));
        let at_once = Retry::attempts(1000).backoff(Duration::ZERO, Duration::ZERO);
        let answered = |signal: Signal<u64>| signal.wait().then(node(|heard: (u64, u64)| mix(heard))).boxed();
        let inner = depth.saturating_sub(1);
        match if depth == 0 { self.shape.u8(..7) } else { self.shape.u8(7..19) } {
            0 | 1 => self.step(Temper::Steady),
            2 => self.step(Temper::FailsFirst).retry(at_once).boxed(),
            3 => self.step(Temper::HangsFirst).timeout(SECOND / 100).retry(at_once).boxed(),
            4 => answered(ANSWER),
            5 => sleep(SECOND / 500).boxed(),
            6 => self.world.child(self.shape.u32(..)),
            7 => self.graph(inner).then(self.graph(inner)).boxed(),
            8 => fork_join((self.graph(inner), self.graph(0)), |both: (u64, u64)| mix(both)).boxed(),
            9 => {
                let (left, right, last) = (self.graph(inner), self.graph(0), self.graph(0));
                let diamond = dag("diamond", |steps, input| {
                    let sides = (steps.add(left, input), steps.add(right, input));
                    steps.add(node(|both: (u64, u64)| mix(both)).then(last), sides)
                });
                diamond.boxed()
            }
            10 => self.list().then(map(self.graph(inner), self.shape.usize(1..4))).then(sum()).boxed(),
            11 => self.list().then(pooled(self.graph(inner), self.shape.bool())).then(sum()).boxed(),
            12 => repeat(self.graph(inner), 2, |_, _| false).then(node(|done: Repeated<u64>| done.value)).boxed(),
            13 => {
                let stuck = durable("stuck", async_node(|_: u64| pending::<Result<u64>>())).boxed();
                race([
                    if self.shape.bool() { stuck } else { answered(Signal::new("never")) },
                    self.step(Temper::Steady),
                ])
                .then(self.graph(inner))
                .boxed()
            }
            14 => self.step(Temper::Fails).or(self.step(Temper::Steady).then(self.graph(inner))).boxed(),
            15 => self.graph(inner).then(self.step(Temper::FailsFirst)).retry(at_once).boxed(),
            16 => compose("nested", self.graph(inner), async |graph, input: u64, _| Ok(run(graph, input).await?.value))
                .boxed(),
            17 => durable("outer", self.graph(inner)).boxed(),
            _ => {
                let twice = compose("twice", self.graph(inner), async |graph, input: u64, cx| {
                    Ok(mix((cx.run(graph, input).await?, cx.run(graph, input).await?)))
                });
                twice.boxed()
            }
        }
    }
}

fn pooled(each: Graph, has_envelope: bool) -> impl Node<Vec<u64>, Vec<u64>> {
    compose("pooled", (each, has_envelope), async |(each, has_envelope), list: Vec<u64>, cx| {
        let results = match has_envelope {
            true => collect(pool(each.clone(), cx.envelope(list).into_items(), 2)).await?,
            false => collect(pool(each.clone(), from_iter(list), 2)).await?,
        };
        Ok(results.into_iter().map(|result| result.value).collect())
    })
}

/// A job's value and the effects that stand, and how many moments it went through.
async fn live(db: &Db, seed: u64, has_undos: bool, crash_at: Option<usize>) -> ((String, Vec<(u32, u64)>), usize) {
    let (world, id) = (World::default(), db.send("").await);
    world.effects().crash_at = crash_at;
    world.effects().has_undos = has_undos;
    let (mut attempts, mut is_doomed) = (Rng::with_seed(mix((seed, crash_at))), has_undos);
    let standing = || {
        let effects = world.effects();
        let mut done = Vec::from_iter(
            effects.done.iter().filter(|(key, _)| !effects.undone.contains_key(*key)).map(|(_, done)| *done),
        );
        done.sort();
        done
    };
    let job = loop {
        for wait in db.waits(id).await.unwrap().iter().filter(|wait| wait.signal == ANSWER.name()) {
            db.answer(wait.id, &ANSWER, mix(wait.about::<u64>().unwrap())).await.unwrap();
        }
        let Some(next) = db.next().await else {
            let job = db.job(id).await.unwrap();
            if job.status == Status::Dead && std::mem::take(&mut is_doomed) {
                assert!(job.cause().unwrap().ends_with("doomed"), "seed {seed}, crash {crash_at:?}: {job:?}");
                assert!(
                    standing().iter().all(|(label, _)| !world.is_undoable(*label)),
                    "seed {seed}, crash {crash_at:?}"
                );
                db.resend(id).await.unwrap();
            } else if job.status.is_finished() {
                break job;
            }
            continue;
        };
        let mut builder = Builder { world: world.clone(), shape: Rng::with_seed(seed), attempt: attempts.fork() };
        let end = try_node(move |n: u64| if is_doomed { Err(Error::permanent("doomed")) } else { Ok(n.to_string()) });
        let graph = router(node(|_: String| 0).then(builder.graph(2)).then(end))
            .route(CHILD, durable("work", world.call(Temper::Steady)))
            .route(UNDO, node(|(_, key)| key).then(world.undo()))
            .route(VOID, durable("find", world.find()).then(world.undo()));
        tokio::select! {
            job = db.attempt(next, &graph) => {
                let is_well = job.cause().is_none_or(|cause| cause.ends_with("doomed"));
                assert!(is_well, "seed {seed}, crash {crash_at:?}: {job:?}");
            }
            // As the lapse of its lease would, without the wait.
            () = world.0.1.notified() => db.execute("UPDATE river_job SET state = 'available' WHERE state = 'running'").await,
        }
    };
    let (done, effects) = (standing(), world.effects());
    assert!(
        job.status == Status::Completed && effects.faults.is_empty(),
        "seed {seed}, crash {crash_at:?}: {job:?} {:?}",
        effects.faults
    );
    ((job.output(TEXT).unwrap().value, done), effects.moments)
}

async fn crash_everywhere(db: &Db, seeds: u64, has_undos: bool) {
    for seed in 0..std::env::var("REFLOW_TEST_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap()) {
        let (expected, moments) = live(db, seed, has_undos, None).await;
        for moment in 1..=moments {
            assert_eq!(live(db, seed, has_undos, Some(moment)).await.0, expected, "seed {seed}, crash {moment}");
        }
    }
    assert!(db.count("reflow_child WHERE slot <> ''").await > 0, "no graph had a child");
    assert!(db.count("reflow_checkpoint WHERE entry LIKE '%sleep%'").await > 0, "no graph slept");
    assert_eq!(db.count("reflow_undo WHERE stage = 'spent'").await > 0, has_undos);
}

async fn a_job_that_crashes_anywhere_ends_as_one_that_never_crashed(db: Db) {
    crash_everywhere(&db, 16, false).await;
}

async fn so_does_one_that_is_undone_and_sent_again(db: Db) {
    crash_everywhere(&db, 8, true).await;
}

on_both!(a_job_that_crashes_anywhere_ends_as_one_that_never_crashed, so_does_one_that_is_undone_and_sent_again);
