//! `reflow trace`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reflow_core::{Envelope, Step, Trace, TracePage, Usage};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::Exit;
use crate::args::{Format, Page};
use crate::history::{Heading, History, Totals, trace_of};
use crate::terminal::{self, print, print_json, print_table};

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    heading: Heading,
    step_count: usize,
    duration_seconds: f64,
    usage: Usage,
    cost: Option<f64>,
}

pub async fn list(history: &History, page: Page, format: Format) -> Result<Exit> {
    let measure = async |heading: Heading| {
        let totals = Totals::of(&history.log(heading.run_id, &mut 0).await?);
        anyhow::Ok((heading, totals))
    };
    let runs: Vec<_> = stream::iter(history.list(page.limit).await?).map(measure).buffered(2).try_collect().await?;
    if format.json {
        let listed = |(heading, Totals { steps, time, cost })| Listed {
            heading,
            step_count: steps,
            duration_seconds: time.as_secs_f64(),
            usage: cost.usage(),
            cost: cost.dollars(),
        };
        print_json(&Vec::from_iter(runs.into_iter().map(listed)))?;
    } else {
        let rows = runs.iter().map(|(heading, totals)| {
            let [id, workflow, status, started] = terminal::columns(heading);
            [
                id,
                workflow,
                status,
                started,
                totals.steps.to_string(),
                terminal::duration(totals.time),
                totals.cost.usage().total().to_string(),
            ]
        });
        print_table(["RUN", "WORKFLOW", "STATUS", "STARTED", "STEPS", "TIME", "TOKENS"], rows)?;
    }
    Ok(Exit::Success)
}

pub async fn show(history: &History, run: &str, filter: Option<&str>, verbose: bool, format: Format) -> Result<Exit> {
    let (mut trace, _) = load(history, run).await?;
    if let Some(text) = filter {
        trace = filtered(&trace, &text.to_lowercase())?;
    }
    match (format.json, filter) {
        (true, _) => print_json(&trace)?,
        (false, Some(text)) if trace.is_empty() => terminal::note(format_args!("no step mentions `{text}`")),
        (false, None) if trace.is_empty() => terminal::note("no step has run"),
        (false, _) if verbose => print(terminal::inert(format!("{trace:#}").trim_end()))?,
        (false, _) => print(terminal::inert(trace.to_string().trim_end()))?,
    }
    Ok(Exit::Success)
}

pub async fn view(history: &History, run: &str, output: Option<PathBuf>, opens: bool) -> Result<Exit> {
    let (trace, heading) = load(history, run).await?;
    let name = Path::new(run).file_stem().unwrap_or_default().to_string_lossy();
    let name = heading.as_ref().map_or_else(|| name.into_owned(), |heading| heading.run_id.to_string());
    let file = match output {
        Some(file) => file,
        None => history.traces()?.join(format!("{name}.html")),
    };
    let is_the_source =
        file.canonicalize().is_ok_and(|file| Path::new(run).canonicalize().is_ok_and(|source| source == file));
    ensure!(!is_the_source, "the page would overwrite the trace {run}");
    fs::write(&file, page(&trace, &name, heading).to_string())
        .with_context(|| format!("cannot write {}", file.display()))?;
    let file = std::path::absolute(file)?;
    print(terminal::one_line(file.display()))?;
    if opens && let Err(error) = open::that_detached(&file) {
        terminal::note(format_args!("no browser could be started ({error}): open the page yourself"));
    }
    Ok(Exit::Success)
}

fn page<'a>(trace: &'a Trace, name: &str, heading: Option<Heading>) -> TracePage<'a> {
    let page = TracePage::new(trace);
    let Some(Heading { run_id, workflow, status, task, .. }) = heading else { return page.title(name) };
    let page = page.title(workflow).status(status.to_string()).note(format!("run {:.8}", run_id.to_string())).resumed();
    task.into_iter().fold(page, TracePage::note)
}

/// A stored run's trace, or a file's.
async fn load(history: &History, run: &str) -> Result<(Trace, Option<Heading>)> {
    if Path::new(run).is_file() || run.contains(['.', '/']) {
        return Ok((read(Path::new(run)).with_context(|| format!("cannot read a trace from {run}"))?, None));
    }
    let run = history.read(history.find(run).await?).await?;
    Ok((run.trace()?, Some(run.heading)))
}

fn read(path: &Path) -> Result<Trace> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Keys {
        version: Option<IgnoredAny>,
        trace: Option<IgnoredAny>,
    }

    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let fits = file.metadata()?.len() <= MAX_FILE_BYTES
        && file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE_BYTES;
    ensure!(fits, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8");
    match serde_json::from_str(&text)? {
        Keys { trace: Some(_), .. } => Ok(serde_json::from_str::<Envelope<IgnoredAny>>(&text)?.trace().clone()),
        Keys { version: Some(_), .. } => Ok(serde_json::from_str(&text)?),
        _ => bail!("it has no `version` and no `trace`: serialise a `Trace` or an `Envelope` as JSON"),
    }
}

/// The steps that mention `text`, the steps around them and the steps inside them.
fn filtered(trace: &Trace, text: &str) -> Result<Trace> {
    let (mut kept, mut unshown, mut matched_at) = (Vec::new(), Vec::<&Step>::new(), None);
    for step in trace.steps() {
        unshown.truncate(unshown.partition_point(|outer| outer.depth() < step.depth()));
        unshown.push(step);
        matched_at =
            matched_at.filter(|&depth| depth < step.depth()).or_else(|| mentions(step, text).then(|| step.depth()));
        if matched_at.is_some() {
            kept.append(&mut unshown);
        }
    }
    trace_of(kept.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
}

fn mentions(step: &Step, text: &str) -> bool {
    // A status or an error that only passed through would match every step above the cause.
    let ending = match step.error() {
        Some(error) => step.is_cause().then(|| format!("{} {error}", step.status())),
        None => step.skip_reason().map(|reason| format!("skipped {reason}")),
    };
    let attributes = step.attributes().iter().map(|(key, value)| format!("{key}={value}"));
    let mut parts = [step.name().to_string()]
        .into_iter()
        .chain(ending)
        .chain(attributes)
        .chain(step.hints().iter().map(ToString::to_string));
    parts.any(|part| part.to_lowercase().contains(text))
}
