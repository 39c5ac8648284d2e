//! Sends what happens in a run to its log and to the screen.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use reflow_core::{Context, Error, Name, Observer, Result, Step, StepKind};
use reflow_llm::mask_secrets;
use reflow_outbox::{Log, job_id};
use reflow_workflow::{Permission, Progress, Question, Status, User};

use super::CHECKPOINT;
use super::activity::Activity;
use crate::history::{Entry, Event, Role, Spending};
use crate::terminal::{Screen, lock};

tokio::task_local! {
    /// The id and the name of the call that is being polled.
    static CALL: (u64, Name);
}

pub(super) struct Recorder {
    pub screen: Screen,
    pub spending: Arc<Spending>,
    pub activity: Activity,
    log: Mutex<Option<Log>>,
    steps: AtomicU64,
}

impl Recorder {
    pub fn new(screen: Screen, spending: Arc<Spending>) -> Self {
        Self { screen, spending, activity: Activity::default(), log: Mutex::default(), steps: AtomicU64::new(0) }
    }

    /// The report is recorded when the result is dropped, which also happens to a cancelled run.
    pub fn begin<'a>(&'a self, workflow: &str, progress: &'a Progress, cx: &Context) -> Result<Ending<'a>> {
        let (log, run_id) = Log::of(cx).zip(job_id(cx)).ok_or("a run must be an outbox job")?;
        *lock(&self.log) = Some(log);
        self.record(None, Event::Began { run_id, workflow: workflow.to_owned() });
        Ok(Ending(self, progress))
    }

    pub fn record(&self, stage: Option<&str>, event: Event) {
        let entry = Entry { at: Timestamp::now(), stage: stage.map(str::to_owned), event }.masked();
        if let Some(log) = &*lock(&self.log) {
            entry.write(log);
        }
        self.screen.show(&entry);
    }

    pub fn observer(self: &Arc<Self>) -> impl Observer {
        Watch { recorder: self.clone(), id: None, stage: None, role: None, tool: None, line: Mutex::default() }
    }

    pub fn user(self: &Arc<Self>) -> impl User {
        Person(self.clone())
    }
}

pub(super) struct Ending<'a>(&'a Recorder, &'a Progress);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.record(None, Event::Ended(self.1.report()));
    }
}

/// Stands for one step.
struct Watch {
    recorder: Arc<Recorder>,
    id: Option<u64>,
    stage: Option<Arc<str>>,
    /// None stands for the job around the workflow.
    role: Option<Role>,
    tool: Option<Name>,
    /// Streamed text since the last line break.
    line: Mutex<String>,
}

impl Watch {
    fn record(&self, event: Event) {
        self.recorder.record(self.stage.as_deref(), event);
    }

    fn record_text(&self, text: String) {
        if !text.trim().is_empty() {
            self.record(Event::Text(text));
        }
    }
}

impl Observer for Watch {
    fn start(&self, step: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        let id = self.recorder.steps.fetch_add(1, Ordering::Relaxed);
        let (role, stage) = match self.role {
            None => (Role::Workflow, None),
            Some(Role::Workflow) => (Role::Stage(Status::Running), Some(Arc::from(&**step.name()))),
            Some(Role::Stage(_)) if step.name() == CHECKPOINT => (Role::Work, self.stage.clone()),
            Some(_) => (Role::Inner, self.stage.clone()),
        };
        if let Role::Stage(_) = role {
            self.recorder.activity.start();
        }
        let watch = Self {
            recorder: self.recorder.clone(),
            id: Some(id),
            stage,
            role: Some(role),
            tool: (step.kind() == StepKind::Tool).then(|| step.name().clone()),
            line: Mutex::default(),
        };
        watch.record(Event::Started { id, parent: self.id, step: step.clone(), role: watch.role });
        Some(Arc::new(watch))
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        match self.id.zip(self.tool.clone()) {
            Some(call) => CALL.sync_scope(call, poll),
            None => poll(),
        }
    }

    fn delta(&self, text: &str, _: &Context) {
        let mut line = lock(&self.line);
        let (whole, rest) = text.split_at(text.rfind('\n').map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.record_text(std::mem::take(&mut *line) + whole);
        }
        line.push_str(rest);
        self.recorder.screen.stream(self.stage.as_deref().unwrap_or_default(), || mask_secrets(&*line));
    }

    fn retry(&self, _: &str, attempt: u32, error: &Error, wait: Duration) {
        self.record(Event::Retrying {
            whole_stage: self.role == Some(Role::Work),
            attempt,
            error: error.to_string(),
            wait_ms: wait.as_millis() as u64,
        });
    }

    fn finish(&self, step: &Step, _: &Context) {
        self.recorder.spending.add(step.cost().known_dollars());
        self.record_text(std::mem::take(&mut lock(&self.line)));
        if self.role == Some(Role::Work) && step.attribute("checkpoint.reused").is_some() {
            self.record(Event::Reused);
        }
        if let Some(id) = self.id {
            let role =
                self.role.map(|role| if let Role::Stage(_) = role { Role::Stage(Status::of(step)) } else { role });
            if let Some(Role::Stage(status)) = role {
                self.recorder.activity.finish(status == Status::Failed);
            }
            self.record(Event::Finished { id, step: step.clone(), role });
        }
    }
}

struct Person(Arc<Recorder>);

impl User for Person {
    fn permit<'a>(&'a self, stage: &'a str, command: &'a str) -> BoxFuture<'a, Permission> {
        Box::pin(self.0.screen.permit(stage, command))
    }

    fn acting(&self, stage: &str, action: &str) {
        if let Ok((id, tool)) = CALL.try_with(|(id, tool)| (*id, tool.to_string())) {
            self.0.record(Some(stage), Event::Acting { id, tool, action: action.to_owned() });
        }
    }

    fn refused(&self, stage: &str, command: &str) {
        self.0.record(Some(stage), Event::Refused(command.to_owned()));
    }

    fn ask<'a>(&'a self, stage: &'a str, question: &'a Question) -> BoxFuture<'a, Option<String>> {
        Box::pin(self.0.screen.ask(stage, question))
    }

    fn show(&self, stage: &str, text: &str) {
        self.0.record(Some(stage), Event::Printed(text.to_owned()));
    }
}
