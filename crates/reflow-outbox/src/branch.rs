//! Sending a job again from one of its steps, as a new job.

use std::collections::HashSet;

use reflow_core::Path;
use serde_json::json;
use uuid::Uuid;

use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::family::Family;
use crate::job::JobId;
use crate::lease::announce;
use crate::order::{Chosen, Order};
use crate::outbox::Outbox;
use crate::pool::Tx;
use crate::query::Glance;
use crate::router::{Route, Router};
use crate::sql::sql;
use crate::undone::{after_undo, check_settled};

impl Outbox {
    /// Enqueues a copy of a finished job, which runs the step at `path` anew, and all that follows from
    /// it. It keeps the other checkpoints. A wait after that step is asked again. The old job stays as it is.
    ///
    /// The copy has its own idempotency keys, and no [key](crate::NewJob::key). It runs anew what the old
    /// job has undone, and never undoes a step that it kept.
    ///
    /// It refuses a step that has no checkpoint, if the graph does not tell which of the others follow from it.
    #[doc(alias = "fork", alias = "rewind")]
    pub async fn resend_from(&self, id: JobId, path: &str, router: &Router) -> Result<JobId> {
        let Glance { job, kind, .. } = Glance::read(id, &self.pool).await?;
        let (route, family) = (router.find(&kind)?, Family::read(&self.pool, job).await?);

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
        if route.shape.find(&from).is_none()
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
        let kept = keep(entries, &from, route)?;

        let (new, copy) = copy_job(&mut tx, job).await?;
        for entry in kept {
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
    let args = json!({ "uuid": id, "key": null, "parent": null, "is_branch": true }).to_string();
    let (copy,) =
        copy.int(job).text(args).first(&mut *tx).await?.ok_or_else(|| OutboxError::database("the job has gone"))?;
    let ours = sql("INSERT INTO reflow_job (job, uuid, job_kind, lease_ms, restart, keep, paths)
         SELECT $2, $3, job_kind, lease_ms, restart, keep, paths FROM reflow_job WHERE job = $1");
    ours.int(job).int(copy).text(id.to_string()).execute(tx).await?;
    Ok((id, copy))
}

fn keep(mut entries: Vec<Entry>, from: &Path, route: &Route) -> Result<Vec<Entry>> {
    let chosen = Vec::from_iter(entries.iter().filter(|entry| entry.location().starts_with(from)));
    let began = chosen.iter().map(|entry| entry.turn).min();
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
    let (chosen, mut kept) = (Chosen::new(from, route), Vec::new());
    for mut entry in entries.into_iter().filter(|entry| entry.is_finished() || entry.choice.is_some()) {
        let is_kept = match (chosen.order(&entry), began) {
            (Order::Follows, _) => false,
            (Order::Independent, _) => true,
            (Order::Unknown { .. }, None) => {
                return Err(OutboxError::invalid(format!(
                    "the job has no checkpoint at `{from}`, and today's graph does not tell whether `{}` came before \
                     it; name a step by the path of its checkpoint",
                    entry.path
                )));
            }
            (Order::Unknown { .. }, Some(began)) if entry.turn < began => true,
            // Only its input can tell whether it follows. No approval is left to that.
            (Order::Unknown { is_concurrent }, _) => {
                entry.follows_undo = true;
                is_concurrent && entry.wait.is_none()
            }
        };
        entry.wait.iter_mut().for_each(|wait| wait.taken = None);
        kept.extend(is_kept.then_some(entry));
    }
    Ok(kept)
}
