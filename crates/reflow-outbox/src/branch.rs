//! Sending a job again from one of its steps, as a new job.

use std::collections::HashSet;

use reflow_core::{Path, Segment, Shape};
use serde_json::json;
use uuid::Uuid;

use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::family::Family;
use crate::job::JobId;
use crate::lease::announce;
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::router::Router;
use crate::sql::{Tx, sql};
use crate::undone::{after_undo, check_settled};

/// How a step stands to the chosen one.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// It is that step, is inside or around it, or comes after it.
    Follows,
    Independent,
    /// They part ways in a body that decides at run time.
    Unknown {
        is_concurrent: bool,
    },
}

impl Outbox {
    /// Enqueues a copy of a finished job, which runs the step at `path` anew, and all that follows from
    /// it. It keeps the other checkpoints. A wait after that step is asked again. The old job stays as it is.
    ///
    /// The copy has its own idempotency keys, and no [key](crate::NewJob::key). It runs anew what the old
    /// job has undone, and never undoes a step that it kept.
    #[doc(alias = "fork", alias = "rewind")]
    pub async fn resend_from(&self, id: JobId, path: &str, router: &Router) -> Result<JobId> {
        let Glance { job, kind, .. } = Glance::read(id, &self.pool).await?;
        let (shape, family) = (&router.find(&kind)?.shape, Family::read(&self.pool, job).await?);

        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        let Glance { status, queue, .. } = Glance::lock(id, &mut tx).await?;
        if !status.is_finished() {
            return Err(OutboxError::WrongStatus { id, status, action: "be sent again from a step" });
        }
        check_settled(&mut tx, id, job).await?;
        let mut entries = Entry::read(&mut tx, job).await?;
        let children = family.outputs(&entries)?;
        let Ok(from) = path.trim().parse::<Path>();
        if shape.find(&from).is_none()
            && (from.is_empty() || !entries.iter().any(|entry| entry.location().starts_with(&from)))
        {
            let some = Vec::from_iter(entries.iter().take(5).map(|entry| &entry.path));
            return Err(OutboxError::invalid(format!(
                "job {id} has no step `{path}`; its checkpoints begin with {some:?}"
            )));
        }
        let undone =
            sql("SELECT slot FROM reflow_undo WHERE job = $1 AND stage = 'sent'").int(job).all(&mut tx).await?;
        after_undo(&mut entries, &HashSet::from_iter(undone));
        let failed = |entry: &&mut Entry| children.get(&slot(entry.id())).is_some_and(Option::is_none);
        entries.iter_mut().filter(failed).for_each(Entry::forget_answer);

        let (new, copy) = copy_job(&mut tx, job).await?;
        for entry in keep(entries, &from, shape) {
            let row = entry.to_row();
            let insert =
                sql("INSERT INTO reflow_checkpoint (job, slot, turn, saved_at, entry) VALUES ($1, $2, $3, $4, $5)");
            insert.int(copy).text(&*row.slot).int(row.turn).int(entry.saved_at).text(row.json).execute(&mut tx).await?;
            if let Some(ticket) = entry.output.filter(|_| children.contains_key(&row.slot)) {
                // The child stays the old job's, so this row names none.
                let child = sql("INSERT INTO reflow_child (parent, ticket, child, slot, path, undo, status, outcome)
                     SELECT $2, ticket, $3, slot, path, '', status, outcome FROM reflow_child
                     WHERE parent = $1 AND ticket = $4");
                let ticket = crate::child::ticket(ticket.get())?;
                child.int(job).int(copy).text(Uuid::new_v4().to_string()).text(ticket).execute(&mut tx).await?;
            }
        }
        announce((&mut tx).into(), &queue).await?;
        tx.commit().await?;
        Ok(new)
    }
}

async fn copy_job(tx: &mut Tx<'_>, job: i64) -> Result<(JobId, i64)> {
    const SETTINGS: &str = "kind, max_attempts, priority, queue, limit_key, at_once, starts, period_ms";
    let id = JobId::random();
    let copy = sql(format!(
        "INSERT INTO river_job (args, created_at, scheduled_at, {SETTINGS})
         SELECT {{patch args $2}}, {{timestamp}}, {{timestamp}}, {SETTINGS} FROM river_job WHERE id = $1 RETURNING id"
    ));
    let args = json!({ "uuid": id, "key": null, "is_child": false, "is_branch": true }).to_string();
    let (copy,) =
        copy.int(job).text(args).first(&mut *tx).await?.ok_or_else(|| OutboxError::database("the job has gone"))?;
    let ours = sql("INSERT INTO reflow_job (job, uuid, job_kind, lease_ms, restart, keep, paths)
         SELECT $2, $3, job_kind, lease_ms, restart, keep, paths FROM reflow_job WHERE job = $1");
    ours.int(job).int(copy).text(id.to_string()).execute(tx).await?;
    Ok((id, copy))
}

fn keep(mut entries: Vec<Entry>, from: &Path, shape: &Shape) -> Vec<Entry> {
    let chosen = Vec::from_iter(entries.iter().filter(|entry| entry.location().starts_with(from)));
    let began = chosen.iter().map(|entry| entry.turn).min().unwrap_or(i64::MAX);
    // The step is on a way that was given up, whose first entry would send the job past it again.
    if !chosen.is_empty() && chosen.iter().all(|entry| entry.is_spare) {
        let shared = |entry: &&mut Entry| {
            entry.location().iter().zip(from.iter()).take_while(|(own, other)| own == other).count()
        };
        entries
            .iter_mut()
            .filter(|entry| entry.choice.is_some())
            .max_by_key(shared)
            .into_iter()
            .for_each(|first| first.choice = None);
    }
    entries.retain_mut(|entry| {
        entry.wait.iter_mut().for_each(|wait| wait.taken = None);
        let is_later = entry.turn > began;
        let is_kept = match order(entry, from, shape) {
            Order::Follows => false,
            Order::Independent => true,
            // Only its input can tell whether it follows. No approval is left to that.
            Order::Unknown { is_concurrent: true } if is_later => {
                entry.follows_undo = true;
                entry.wait.is_none()
            }
            Order::Unknown { .. } => !is_later,
        };
        is_kept && (entry.is_finished() || entry.choice.is_some())
    });
    entries
}

fn order(entry: &Entry, from: &[Segment], graph: &Shape) -> Order {
    let path = entry.location();
    let Some(at) = path.iter().zip(from).position(|(own, chosen)| own != chosen) else { return Order::Follows };
    let (own, chosen, is_concurrent) = (&path[at], &from[at], entry.branches.contains(&at));
    let parts = graph.find(&path[..at]).and_then(|outer| {
        let index =
            |step| outer.parts.iter().position(|part| outer.part(step).is_some_and(|found| std::ptr::eq(part, found)));
        Some((outer, index(chosen)?, index(own)?))
    });
    let is_same_node = (own.name(), own.number()) == (chosen.name(), chosen.number());
    let follows = match parts {
        Some((outer, chosen, own)) if chosen != own => feeds(outer, chosen, own),
        _ if is_same_node && own.position().is_some() && chosen.position().is_some() => !is_concurrent && own > chosen,
        _ => return Order::Unknown { is_concurrent },
    };
    if follows { Order::Follows } else { Order::Independent }
}

/// Whether edges lead from one part to another.
fn feeds(shape: &Shape, from: usize, to: usize) -> bool {
    let (mut reached, mut known) = (HashSet::from([from]), 0);
    while std::mem::replace(&mut known, reached.len()) < reached.len() {
        for (source, target) in &shape.edges {
            if reached.contains(source) {
                reached.insert(*target);
            }
        }
    }
    reached.contains(&to)
}
