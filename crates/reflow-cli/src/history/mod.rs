//! The record of runs. Each is an outbox job, whose input is an [`Order`] and whose log holds [`Entry`]s.

mod gate;
mod log;
mod order;
mod private;
mod prune;
mod run;
mod secrets;
mod spending;
mod trace;
mod v1;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use reflow_llm::mask_secrets;
use reflow_outbox::{Filter, Job, JobId, Outbox, OutboxError, Pool};
use reflow_workflow::{Definition, Input};
use tokio::sync::OnceCell;

use gate::Gates;
pub use gate::{Decision, expiry, signal};
pub use log::{Entry, Event, Role, Totals};
pub use order::{Order, Queue, RUN};
pub use run::{Heading, Run, State};
use secrets::Seal;
pub use secrets::Sealed;
pub use spending::Spending;
pub use trace::trace_of;

const URL_VARIABLE: &str = "REFLOW_DATABASE_URL";
const FOLDER: &str = ".reflow";
const FILE: &str = "runs.db";
const TRACES: &str = "traces";
/// In place of an id.
const LATEST: &str = "last";

/// Opens its database on first use, and creates it only to write.
pub struct History {
    root: PathBuf,
    url: Option<String>,
    outbox: OnceCell<Outbox>,
    pub spending: Arc<Spending>,
}

impl History {
    pub fn locate() -> Result<Self> {
        let url = std::env::var(URL_VARIABLE).ok().filter(|url| !url.trim().is_empty());
        Ok(Self { root: crate::files::project_root()?, url, outbox: OnceCell::new(), spending: Arc::default() })
    }

    /// The folder that holds `.reflow`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A history inside the project moves with it, so its runs work wherever the project then is.
    pub fn order(&self, trigger: impl ToString, definition: Definition, mut input: Input) -> Result<Order> {
        secrets::keep(&definition, &input);
        input.task = input.task.map(mask_secrets);
        input.variables = serde_json::from_str(&Seal::new().close(serde_json::to_string(&input.variables)?)?)?;
        let (directory, root) = (definition.directory().canonicalize()?, self.root.canonicalize()?);
        let directory = directory.strip_prefix(root).ok().filter(|_| self.url.is_none()).unwrap_or(&directory);
        Ok(Order::new(trigger.to_string(), definition, input, directory.to_owned()))
    }

    pub async fn create(&self) -> Result<&Outbox> {
        self.outbox.get_or_try_init(|| self.open()).await
    }

    async fn open(&self) -> Result<Outbox> {
        let outbox = match &self.url {
            Some(url) => open_privately(url).await.context(URL_VARIABLE)?,
            None => open_privately(&self.private_folder()?.join(FILE).to_string_lossy()).await?,
        };
        self.spending.pool.get_or_init(|| outbox.pool().clone());
        Ok(outbox)
    }

    fn exists(&self) -> bool {
        self.url.is_some() || self.root.join(FOLDER).join(FILE).exists()
    }

    /// The folder for trace pages.
    pub fn traces(&self) -> Result<PathBuf> {
        let folder = self.private_folder()?.join(TRACES);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    fn private_folder(&self) -> Result<PathBuf> {
        let folder = self.root.join(FOLDER);
        private::folder(&folder).with_context(|| format!("cannot keep runs in {}", folder.display()))?;
        Ok(folder)
    }

    /// The run whose id starts with `prefix`, or the latest for `last`.
    pub async fn find(&self, prefix: &str) -> Result<JobId> {
        if prefix.trim().eq_ignore_ascii_case(LATEST) {
            return Ok(self.list(1).await?.first().context("there is no run yet")?.run_id);
        }
        let unknown = || anyhow!("no run has the id `{prefix}`: `reflow status` lists the runs");
        ensure!(self.exists(), unknown());
        self.create().await?.find(prefix).await.map_err(|error| match error {
            OutboxError::NotFound(_) => unknown(),
            OutboxError::Ambiguous(_) => anyhow!("more than one run has an id that starts with `{prefix}`"),
            error => error.into(),
        })
    }

    /// Newest first.
    pub async fn list(&self, limit: u32) -> Result<Vec<Heading>> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        let mut headings = Vec::new();
        for job in self.create().await?.list(Filter::newest(limit).kind(RUN.name())).await? {
            headings.push(self.heading_of(&job).await?);
        }
        Ok(headings)
    }

    pub async fn heading(&self, id: JobId) -> Result<Heading> {
        self.heading_of(&self.create().await?.job(id).await?).await
    }

    /// Only a run that has been woken at a gate needs its log to tell how it stands.
    async fn heading_of(&self, job: &Job) -> Result<Heading> {
        match job.due_at.and(job.started_at) {
            Some(_) => Ok(self.run_of(job).await?.heading),
            None => Heading::of(job),
        }
    }

    pub async fn read(&self, id: JobId) -> Result<Run> {
        self.run_of(&self.create().await?.job(id).await?).await
    }

    async fn run_of(&self, job: &Job) -> Result<Run> {
        let log = self.log(job.id, &mut 0).await?;
        let gates = match State::from(job.status) {
            State::Queued | State::Running | State::Paused => Gates::read(self.create().await?, job, &log).await?,
            _ => Gates::default(),
        };
        Run::of(job, log, gates)
    }

    /// The entries from `cursor` on, which starts at 0 and is moved past them.
    pub async fn log(&self, id: JobId, cursor: &mut usize) -> Result<Vec<Entry>> {
        let lines = self.create().await?.log(id, *cursor).await?;
        Entry::read(&lines, cursor).with_context(|| format!("cannot read the log of run {id}"))
    }

    /// In dollars, since midnight UTC.
    pub async fn spent_today(&self) -> Result<f64> {
        if self.exists() {
            self.create().await?;
        }
        self.spending.clone().today().await
    }

    /// Saves what was spent, and lets SQLite fold its write-ahead log into the file.
    pub async fn close(&self) -> Result<()> {
        let saved = self.spending.save().await;
        if let Some(Pool::Sqlite(pool)) = self.outbox.get().map(Outbox::pool) {
            pool.close().await;
        }
        saved
    }
}

async fn open_privately(location: &str) -> Result<Outbox> {
    if let Some(file) = private::sqlite_file(location) {
        private::database(&file).with_context(|| format!("cannot keep {} private", file.display()))?;
    }
    Ok(Outbox::open(location).await?)
}
