//! Whether the jobs in a database would go on under a new graph.

use reflow_core::{RunOptions, Segment, Shape};

use crate::book::{Book, Stop};
use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::family::Family;
use crate::job::{Job, JobId, Status};
use crate::outbox::Outbox;
use crate::query::JOBS;
use crate::router::{Route, Router};
use crate::sql::sql;
use crate::strays::{Doubt, name};

/// A job that would not go on. From [`Outbox::unfit`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfit {
    /// The job.
    pub id: JobId,
    /// The name of its kind.
    pub kind: String,
    /// What it would stop for.
    pub why: String,
}

impl Outbox {
    /// The unfinished jobs that would not go on under these routes. It runs no step and writes nothing.
    ///
    /// It finds a missing route, also of an undo, an input or a saved answer that no longer decodes, and
    /// a finished step that is gone or cannot be told from a namesake. Only running the graph shows
    /// that a finished step would get another input.
    #[doc(alias = "deploy")]
    pub async fn unfit(&self, router: &Router) -> Result<Vec<Unfit>> {
        router.check()?;
        // One statement, since a job may change its status between two.
        let unfinished = sql(format!(
            "SELECT id, uuid FROM {JOBS} WHERE state IN ('available', 'pending', 'retryable', 'running', 'scheduled')
             ORDER BY id DESC"
        ));
        let mut unfit = Vec::new();
        for (row, id) in unfinished.all::<(i64, String)>(&self.pool).await? {
            let job = match self.job(id.parse()?).await {
                Ok(job) if !job.status.is_finished() => job,
                Ok(_) | Err(OutboxError::NotFound(_)) => continue,
                Err(error) => return Err(error),
            };
            let why = self.obstacle(&job, row, router).await?;
            unfit.extend(why.map(|why| Unfit { id: job.id, kind: job.kind, why }));
        }
        Ok(unfit)
    }

    async fn obstacle(&self, job: &Job, row: i64, router: &Router) -> Result<Option<String>> {
        let undos = sql("SELECT path, undo, input FROM reflow_undo WHERE job = $1 AND stage = 'due' AND undo <> ''");
        for (path, kind, input) in undos.int(row).all::<(String, String, String)>(&self.pool).await? {
            if let Err(why) = accepts(router, &kind, &input) {
                return Ok(Some(format!("`{path}` could not be undone: {why}")));
            }
        }
        if job.status == Status::Undoing {
            return Ok(None);
        }
        let route = match accepts(router, &job.kind, &job.input) {
            Ok(route) => route,
            Err(why) => return Ok(Some(why)),
        };
        let mut entries = Entry::read(&self.pool, row).await?;
        let mut outputs = Family::read(&self.pool, row).await?.outputs(&entries)?;
        for entry in &mut entries {
            outputs.remove(&slot(entry.id())).into_iter().for_each(|output| entry.output = output);
        }
        Ok(fits(route, entries).err().map(|stop| stop.cause))
    }
}

fn accepts<'a>(router: &'a Router, kind: &str, input: &str) -> Result<&'a Route, String> {
    let route = router.find(kind).map_err(|error| error.to_string())?;
    // This reads the input. The run is lazy, and is dropped.
    (route.run)(input, RunOptions::new()).map(|_| route).map_err(|error| error.to_string())
}

fn fits(route: &Route, entries: Vec<Entry>) -> Result<(), Stop> {
    for entry in Entry::outermost(&entries, Entry::is_finished).filter(|entry| !entry.is_spare) {
        let (Some(output), Some(step)) = (&entry.output, step(route, &entry.location())) else { continue };
        let unread = |why| Doubt { path: entry.path.clone(), why: format!("its output does not decode: {why}") };
        step.check_saved(output.get()).map_err(unread)?;
    }
    let mut book = Book::new(route.outline.clone());
    book.load(entries)?;
    book.check_removed()
}

/// The step at `path`, or else the only one that it can have moved to.
fn step<'a>(route: &'a Route, path: &reflow_core::Path) -> Option<&'a Shape> {
    fn named<'a>(shape: &'a Shape, name: &str) -> Option<&'a Shape> {
        if shape.name == name { Some(shape) } else { shape.parts.iter().find_map(|part| named(part, name)) }
    }
    let is_in_a_body = |path: &[Segment]| {
        (1..path.len()).any(|end| route.shape.find(&path[..end]).is_some_and(|outer| outer.parts.is_empty()))
    };
    let may_have_moved = || route.outline.namesakes(name(path)) == 1 && !is_in_a_body(path);
    route.shape.find(path).or_else(|| may_have_moved().then(|| named(&route.shape, name(path))).flatten())
}
