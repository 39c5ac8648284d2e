//! The one DAG scheduler.

use std::any::Any;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_util::future::BoxFuture;

use super::{DagReport, OnFailure, Plan, Values};
use crate::context::{Lane, Lanes};
use crate::notes::Board;
use crate::running::{Running, cancels_siblings, zero_concurrency};
use crate::{Context, Error, Node, Result, Segment, Shape, Status};

/// A step with its types hidden.
pub(super) trait Task: Send + Sync {
    fn start<'a>(&'a self, values: &Values, lane: Lane<'a>, place: &'a Segment) -> BoxFuture<'a, Ended<'a>>;
    fn shape(&self) -> Shape;
}

pub(super) struct Ended<'a> {
    lane: Lane<'a>,
    outcome: Result<Box<dyn Any + Send>>,
}

pub(super) fn task<I: Send + 'static, O: Send + 'static>(
    node: impl Node<I, O> + 'static,
    gather: impl Fn(&Values) -> I + Send + Sync + 'static,
) -> Box<dyn Task> {
    Box::new(Typed { node, gather, output: PhantomData })
}

struct Typed<N, G, O> {
    node: N,
    gather: G,
    output: PhantomData<fn() -> O>,
}

impl<I: Send + 'static, O: Send + 'static, N: Node<I, O>, G: Fn(&Values) -> I + Send + Sync> Task for Typed<N, G, O> {
    fn start<'a>(&'a self, values: &Values, lane: Lane<'a>, place: &'a Segment) -> BoxFuture<'a, Ended<'a>> {
        let input = (self.gather)(values);
        Box::pin(async move {
            let mut lane = lane;
            let outcome = lane.cx().run_at(place, &self.node, input).await.map(|output| Box::new(output) as _);
            Ended { lane, outcome }
        })
    }

    fn shape(&self) -> Shape {
        self.node.shape()
    }
}

struct Scheduler<'a, 'cx> {
    lanes: Lanes<'a, 'cx>,
    plan: &'a Arc<Plan>,
    tasks: &'a [Box<dyn Task>],
    concurrency: usize,
    on_failure: OnFailure,
    /// The hints and tags that steps pass on, once one has.
    board: Option<Arc<Board>>,
    values: Box<Values>,
    steps: Vec<Progress>,
    ready: VecDeque<usize>,
    running: Running<BoxFuture<'a, Ended<'a>>>,
    error: Option<Error>,
}

struct Progress {
    has_started: bool,
    unmet: u32,
    status: Status,
    /// Where on the board it passes its hints and tags on.
    post: Option<u32>,
    /// The step that failed, if this is it or depends on it.
    blocked_by: Option<u32>,
}

pub(super) async fn run(
    plan: &Arc<Plan>,
    tasks: &[Box<dyn Task>],
    concurrency: usize,
    on_failure: OnFailure,
    input: Box<dyn Any + Send>,
    cx: &mut Context,
) -> Result<Box<Values>> {
    if concurrency == 0 && !tasks.is_empty() {
        return Err(zero_concurrency());
    }
    let mut junction = cx.junction(tasks.len());
    let lanes = junction.lanes();
    let mut steps = Vec::with_capacity(tasks.len());
    for step in 0..tasks.len() {
        steps.push(Progress {
            has_started: false,
            unmet: plan.needs.of(step).len() as u32,
            status: Status::Cancelled,
            post: None,
            blocked_by: None,
        });
    }
    let mut scheduler = Scheduler {
        plan,
        tasks,
        concurrency,
        on_failure,
        board: None,
        values: std::iter::once(Some(input)).chain(tasks.iter().map(|_| None)).collect(),
        ready: (0..tasks.len()).filter(|&step| steps[step].unmet == 0).collect(),
        steps,
        running: Running::new(lanes.scope()),
        lanes,
        error: None,
    };
    poll_fn(|task| scheduler.poll(task)).await;
    scheduler.conclude()
}

impl<'a> Scheduler<'a, '_> {
    /// Ready once nothing more is to run.
    fn poll(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        loop {
            let ended = match self.start_next() {
                Some(work) => match self.running.start(work, task) {
                    Some(ended) => ended,
                    None => continue,
                },
                None => match ready!(self.running.poll_next(task)) {
                    Ok(Some(ended)) => ended,
                    Ok(None) => return Poll::Ready(()),
                    Err(interruption) => {
                        self.error = Some(interruption);
                        return Poll::Ready(());
                    }
                },
            };
            if !self.accept(ended) {
                return Poll::Ready(());
            }
        }
    }

    fn start_next(&mut self) -> Option<BoxFuture<'a, Ended<'a>>> {
        let has_failed = self.error.as_ref().is_some_and(cancels_siblings);
        if self.running.len() >= self.concurrency || (has_failed && self.on_failure == OnFailure::FinishRunning) {
            return None;
        }
        let step = self.ready.pop_front()?;
        let mut lane = self.lanes.open(step);
        self.steps[step].has_started = true;
        if let Some(board) = &self.board {
            board.inherit(
                step,
                self.plan.needs.of(step).iter().filter_map(|&need| Some(self.steps[need].post? as usize)),
                &mut lane.cx().notes,
            );
        }
        Some(self.tasks[step].start(&self.values, lane, &self.plan.places[step]))
    }

    /// Says whether to go on.
    fn accept(&mut self, Ended { mut lane, outcome }: Ended<'_>) -> bool {
        let (step, cx) = (lane.number, lane.cx());
        self.steps[step].status =
            outcome.as_ref().map_or_else(Status::of, |_| cx.trace.last_status().unwrap_or(Status::Done));
        if outcome.is_ok() {
            self.steps[step].post =
                Board::pass_on(&mut self.board, step, self.tasks.len(), &mut cx.notes).map(|post| post as u32);
        }
        self.lanes.close(lane);
        let error = match outcome {
            Err(error) => error,
            Ok(output) => {
                self.values[step + 1] = Some(output);
                for &next in self.plan.feeds.of(step) {
                    self.steps[next].unmet -= 1;
                    if self.steps[next].unmet == 0 {
                        self.ready.push_back(next);
                    }
                }
                return true;
            }
        };
        let stops_the_run = error.is_interruption() && cancels_siblings(&error);
        let go_on = !cancels_siblings(&error) || (self.on_failure != OnFailure::Cancel && !stops_the_run);
        if !stops_the_run {
            self.steps[step].blocked_by = Some(step as u32);
        }
        // The first failure is the one to report; it outranks a pause, and a cancel outranks it.
        if stops_the_run || self.error.as_ref().is_none_or(|first| !cancels_siblings(first) && cancels_siblings(&error))
        {
            self.error = Some(error);
        }
        go_on
    }

    /// Cancels what still runs, and records the steps that never started.
    fn conclude(mut self) -> Result<Box<Values>> {
        let Some(error) = self.error else { return Ok(self.values) };
        self.running.clear();
        for step in 0..self.steps.len() {
            if self.steps[step].has_started {
                continue;
            }
            let blocked_by = self.plan.needs.of(step).iter().find_map(|&need| self.steps[need].blocked_by);
            let reason = blocked_by.map(|cause| format!("`{}` did not finish", self.plan.name(cause as usize)));
            self.lanes.pass_over(step, &self.plan.places[step], reason);
            self.steps[step].blocked_by = blocked_by;
            if blocked_by.is_some() {
                self.steps[step].status = Status::Skipped;
            }
        }
        let report =
            DagReport::new(self.plan.clone(), self.steps.iter().map(|step| step.status).collect(), self.values);
        Err(error.edit(|error| error.report = Some(Arc::new(report))))
    }
}
