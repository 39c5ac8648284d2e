//! Completes jobs, many to a statement.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};

use crate::batch::{Desk, top_up};
use crate::codec::time;
use crate::error::{OutboxError, Result};
use crate::heartbeat::Heartbeat;
use crate::job::{Job, Status};
use crate::kind::Args;
use crate::lease::{Lease, Outcome};
use crate::pool::Pool;
use crate::scribe::{Unsaved, persist};
use crate::sql::sql;
use crate::ties;

/// How many attempts make a worker busy, and how long an end then waits for others.
const BUSY: usize = 16;
const PACE: Duration = Duration::from_millis(1);

/// What only the database knows of a job that has just been completed.
#[derive(sqlx::FromRow)]
pub(crate) struct Completed {
    id: i64,
    queue: String,
    attempts: i64,
    created: i64,
    started: i64,
    finished: i64,
}

impl Completed {
    pub(crate) fn into_job(self, args: Args, outcome: Outcome) -> Job {
        Job {
            id: args.uuid,
            kind: args.kind,
            queue: self.queue,
            status: Status::Completed,
            attempts: self.attempts.try_into().unwrap_or_default(),
            created_at: time(self.created),
            due_at: None,
            started_at: Some(time(self.started)),
            finished_at: Some(time(self.finished)),
            waiting_for: Vec::new(),
            input: args.input,
            outcome,
        }
    }
}

struct Order {
    lease: Lease,
    parent: Option<i64>,
    /// For the job's metadata.
    patch: String,
    done: oneshot::Sender<Result<Option<Completed>, Unsaved>>,
}

/// Its tasks end when it is dropped.
pub(crate) struct Completer {
    /// The second is for children, which may have to wait for the lock of their parent.
    lines: [mpsc::UnboundedSender<Order>; 2],
}

impl Completer {
    pub(crate) fn start(pool: &Pool, heartbeat: &Arc<Heartbeat>) -> Self {
        let line = |_| {
            let (sender, orders) = mpsc::unbounded_channel();
            tokio::spawn(serve(Desk::new(pool.clone()), heartbeat.clone(), orders));
            sender
        };
        Self { lines: std::array::from_fn(line) }
    }

    /// Completes a job whose writes are done. `None` if its attempt no longer has it, which may be because
    /// a first try went through and got no answer.
    pub(crate) async fn complete(
        &self,
        lease: Lease,
        parent: Option<i64>,
        outcome: &Outcome,
    ) -> Result<Option<Completed>> {
        let (done, written) = oneshot::channel();
        let order = Order { lease, parent, patch: lease.completion(outcome).to_string(), done };
        let _ = self.lines[usize::from(parent.is_some())].send(order);
        written.await.unwrap_or(Err(Unsaved::Lost)).map_err(OutboxError::database)
    }
}

async fn serve(mut desk: Desk, heartbeat: Arc<Heartbeat>, mut orders: mpsc::UnboundedReceiver<Order>) {
    while let Some(mut batch) = desk.next(&mut orders).await {
        // A statement costs as much as several of its rows, so a busy worker lets more gather.
        if heartbeat.attempts() > BUSY + 2 * batch.len() {
            tokio::time::sleep(PACE).await;
            top_up(&mut batch, &mut orders);
        }
        // A transaction for each family, since two that each locked several parents could deadlock.
        let mut families = BTreeMap::<_, Vec<_>>::new();
        batch.into_iter().for_each(|order| families.entry(order.parent).or_default().push(order));
        join_all(families.into_values().map(|family| answer(&desk, family))).await;
    }
}

async fn answer(desk: &Desk, family: Vec<Order>) {
    let mut written = persist(|| write(desk, &family)).await.map_err(Arc::new);
    for Order { lease, done, .. } in family {
        let _ = done.send(match &mut written {
            Ok(jobs) => Ok(jobs.remove(&lease)),
            Err(error) => Err(Unsaved::Database(error.clone())),
        });
    }
}

async fn write(desk: &Desk, family: &[Order]) -> sqlx::Result<HashMap<Lease, Completed>> {
    // The list of ids and the cast keep both databases to the primary key.
    let complete =
        sql("UPDATE river_job SET state = 'completed', finalized_at = {timestamp}, metadata = {patch metadata patch}
         FROM {given} WHERE id {one_of} SELECT job FROM {given}))
            AND id = job AND {millis attempted_at} = token AND CAST(state AS TEXT) = 'running'
         RETURNING id, {millis attempted_at} AS started, queue, CAST(attempt AS BIGINT) AS attempts,
            {millis created_at} AS created, {millis finalized_at} AS finished")
        .column("job", family.iter().map(|order| order.lease.job))
        .column("token", family.iter().map(|order| order.lease.token))
        .column("patch", family.iter().map(|order| &*order.patch));
    let jobs: Vec<Completed> = if family.iter().all(|order| order.parent.is_none()) {
        desk.run(complete).await?
    } else {
        let mut link = desk.pool.link().await?;
        let mut tx = link.begin().await?;
        let jobs: Vec<Completed> = complete.all(&mut tx).await?;
        ties::report(&mut tx, &Vec::from_iter(jobs.iter().map(|job| job.id)), "completed").await?;
        tx.commit().await?;
        jobs
    };
    Ok(jobs.into_iter().map(|job| (Lease { job: job.id, token: job.started }, job)).collect())
}
