//! Live progress, on standard error. Lines scroll; on a terminal, a row for each running stage stays below them.

use std::io::{IsTerminal, stderr, stdin};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};
use reflow_core::StepKind;

use super::{Detail, Stream, duration, eprint, lines, lock, one_line, short};
use crate::history::{Entry, Event, Role};

const FRAME: Duration = Duration::from_millis(80);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MAX_ROWS: usize = 8;

pub struct Screen {
    detail: Detail,
    /// Holds the rows. Only a terminal has one.
    footer: Option<ProgressBar>,
    /// Whether each line names its run, since several share the screen.
    is_shared: bool,
    pub(super) can_ask: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    prefix: String,
    rows: Vec<Row>,
    /// Lines that wait while a question is open.
    held: Option<String>,
}

struct Row {
    stage: String,
    since: Instant,
    /// The tool at work, or the end of the line that the model is writing.
    doing: String,
}

impl Screen {
    pub fn foreground(verbose: bool, quiet: bool) -> Self {
        let footer = Some(ProgressBar::no_length()).filter(|bar| !quiet && !bar.is_hidden());
        let footer =
            footer.map(|bar| bar.with_style(ProgressStyle::with_template("{msg}").expect("the template is valid")));
        let detail = if footer.is_some() && !verbose { Detail::Text } else { Self::server(verbose).detail };
        Self {
            detail: if quiet { Detail::Nothing } else { detail },
            footer,
            is_shared: false,
            can_ask: stdin().is_terminal() && stderr().is_terminal(),
            state: Mutex::default(),
        }
    }

    pub fn server(verbose: bool) -> Self {
        let detail = if verbose { Detail::Verbose } else { Detail::Stages };
        Self { detail, footer: None, is_shared: true, can_ask: false, state: Mutex::default() }
    }

    pub fn show(&self, entry: &Entry) {
        let (mut state, stage) = (lock(&self.state), entry.stage.as_deref().unwrap_or_default());
        match &entry.event {
            Event::Began { run_id, .. } if self.is_shared => state.prefix = format!("[{}] ", short(*run_id)),
            // On a terminal, the row says it.
            Event::Started { role: Some(Role::Work), .. } if self.footer.is_some() => {
                return state.rows.push(Row { stage: stage.to_owned(), since: Instant::now(), doing: String::new() });
            }
            Event::Started { step, .. } if step.kind() == StepKind::Tool => {
                state.set_doing(stage, || format!("calls {}", one_line(step.name())));
            }
            Event::Acting { tool, action, .. } => {
                state.set_doing(stage, || one_line(format_args!("calls {tool}: {action}")))
            }
            Event::Finished { role: Some(Role::Stage(_)), .. } => state.rows.retain(|row| row.stage != stage),
            _ => {}
        }
        let text: String =
            lines(entry, self.detail, Stream::Err).iter().map(|line| format!("{}{line}\n", state.prefix)).collect();
        match &mut state.held {
            Some(held) => held.push_str(&text),
            None => self.write(&text),
        }
    }

    /// Shows the line that a model is in the middle of.
    pub fn stream(&self, stage: &str, line: impl FnOnce() -> String) {
        lock(&self.state).set_doing(stage, || {
            let line = line();
            let room = usize::from(Term::stderr().size().1).saturating_sub(stage.len() + 14);
            one_line(&line[line.char_indices().nth_back(room).map_or(0, |(start, _)| start)..])
        });
    }

    fn write(&self, text: &str) {
        match &self.footer {
            _ if text.is_empty() => {}
            Some(footer) => footer.suspend(|| eprint(text)),
            None => eprint(text),
        }
    }

    /// Redraws the rows until `work` ends.
    pub async fn animate<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(footer) = &self.footer else { return work.await };
        let redraw = async {
            for spinner in SPINNER.iter().cycle() {
                if let state @ State { held: None, .. } = &*lock(&self.state) {
                    footer.set_message(state.draw(*spinner));
                }
                tokio::time::sleep(FRAME).await;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = redraw => never,
        };
        footer.finish_and_clear();
        outcome
    }

    /// Clears the rows and holds new lines back, until the result is dropped.
    pub(super) fn hold(&self) -> Hold<'_> {
        lock(&self.state).held = Some(String::new());
        if let Some(footer) = &self.footer {
            footer.set_message("");
            footer.force_draw();
        }
        Hold(self)
    }
}

pub(super) struct Hold<'a>(&'a Screen);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.write(&lock(&self.0.state).held.take().unwrap_or_default());
    }
}

impl State {
    fn set_doing(&mut self, stage: &str, doing: impl FnOnce() -> String) {
        if let Some(row) = self.rows.iter_mut().take(MAX_ROWS).find(|row| row.stage == stage) {
            row.doing = doing();
        }
    }

    fn draw(&self, spinner: char) -> String {
        let width = usize::from(Term::stderr().size().1).saturating_sub(1);
        let row = |Row { stage, since, doing }: &Row| {
            let (spinner, stage) = (style(spinner).cyan().for_stderr(), style(one_line(stage)).bold().for_stderr());
            let time = style(duration(since.elapsed())).dim().for_stderr();
            truncate_str(&format!("{spinner} {stage} {time}  {doing}"), width, "…").into_owned()
        };
        let more = (self.rows.len() > MAX_ROWS).then(|| format!("  and {} more", self.rows.len() - MAX_ROWS));
        Vec::from_iter(self.rows.iter().take(MAX_ROWS).map(row).chain(more)).join("\n")
    }
}
