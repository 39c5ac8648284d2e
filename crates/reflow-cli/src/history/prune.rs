//! Forgetting old runs.

use std::fs;
use std::time::SystemTime;

use anyhow::Result;
use reflow_outbox::{Filter, OutboxError, Pool, sqlx};

use super::{FOLDER, Heading, History, RUN, State, TRACES};

const PAGE: u32 = 200;

impl History {
    /// The runs that have stopped, wait for no decision, and were last worked on before `horizon`. Newest first.
    pub async fn idle_since(&self, horizon: SystemTime) -> Result<Vec<Heading>> {
        let (mut idle, mut page) = (Vec::new(), Filter::newest(PAGE).kind(RUN.name()));
        while self.exists() {
            let jobs = self.create().await?.list(page.clone()).await?;
            let Some(last) = jobs.last() else { break };
            page = page.before(last.id);
            for job in jobs.iter().filter(|job| job.finished_at.or(job.started_at).unwrap_or(job.created_at) < horizon)
            {
                let heading = self.heading_of(job).await?;
                if !heading.status.is_active() && heading.status != State::Paused {
                    idle.push(heading);
                }
            }
        }
        Ok(idle)
    }

    /// Deletes runs with their checkpoints, logs and pages. Returns them, without any that has started again.
    pub async fn delete(&self, runs: Vec<Heading>) -> Result<Vec<Heading>> {
        let mut deleted = Vec::new();
        for run in runs {
            match self.create().await?.delete(run.run_id).await {
                Err(OutboxError::WrongStatus { .. } | OutboxError::NotFound(_)) => continue,
                done => done?,
            }
            let page = self.root.join(FOLDER).join(TRACES).join(format!("{}.html", run.run_id));
            if page.exists() {
                fs::remove_file(page)?;
            }
            deleted.push(run);
        }
        // SQLite would keep the space, and the text in it. A database at a URL may be a program's too, and is left be.
        if let (false, None) = (deleted.is_empty(), &self.url)
            && let Pool::Sqlite(pool) = self.create().await?.pool()
        {
            sqlx::raw_sql("VACUUM").execute(pool).await?;
        }
        Ok(deleted)
    }
}
