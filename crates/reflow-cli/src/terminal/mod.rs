//! Everything that is printed. Text from a model, a file or a user passes through [`inert`] or
//! [`one_line`] first, so that it cannot drive the terminal.

mod ask;
mod lines;
mod screen;
mod summary;

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str, style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reflow_core::Cost;
use reflow_outbox::JobId;
use reflow_workflow::Diagnostic;
use serde::Serialize;

pub use lines::{Detail, as_text, lines};
pub use screen::Screen;
pub use summary::{columns, outcome, status, verdict};

/// Colour is decided for each stream apart.
#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    fn style(self) -> Style {
        match self {
            Self::Out => Style::new().for_stdout(),
            Self::Err => Style::new().for_stderr(),
        }
    }
}

/// Control characters, and those that reorder or break the text around them.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, keeps: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_active(character) && !keeps.contains(&character) {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Spells out active characters other than line breaks and tabs.
pub fn inert(text: impl Display) -> String {
    escape(&text.to_string().replace("\r\n", "\n"), &['\n', '\t'])
}

/// Spells out every active character.
pub fn one_line(text: impl Display) -> String {
    escape(&text.to_string(), &[])
}

pub fn print(text: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{text}\n").as_bytes())
}

/// One line. JSON itself escapes only the controls below the space.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut json = String::new();
    for character in serde_json::to_string(value)?.chars() {
        let _ = if is_active(character) {
            write!(json, "\\u{:04x}", u32::from(character))
        } else {
            json.write_char(character)
        };
    }
    print(json)
}

/// The cells must be inert already.
pub fn print_table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    print(table([titles.map(|title| style(title).dim().to_string())].into_iter().chain(rows).collect()))
}

fn table<const N: usize>(rows: Vec<[String; N]>) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

/// A run goes on when nobody reads its progress any more.
fn eprint(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

pub fn note(text: impl Display) {
    eprint(format_args!("{}\n", inert(text)));
}

pub fn error(text: impl Display) {
    eprint(format_args!("{} {}\n", style("error:").red().bold().for_stderr(), inert(text)));
}

pub fn diagnostics<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) {
    let line = |problem: &Diagnostic| {
        let (word, colour) =
            if problem.is_error() { ("error", Style::new().red()) } else { ("warning", Style::new().yellow()) };
        let coloured = format!(": {}:", colour.bold().for_stderr().apply_to(word));
        one_line(problem).trim_start_matches("./").replacen(&format!(": {word}:"), &coloured, 1) + "\n"
    };
    eprint(diagnostics.into_iter().map(line).collect::<String>());
}

/// The status of a run or a stage, in its colour.
fn coloured(status: impl Display, stream: Stream) -> String {
    let (word, plain) = (status.to_string(), stream.style());
    let colour = match word.as_str() {
        "succeeded" => plain.green(),
        "failed" => plain.red().bold(),
        "running" | "queued" => plain.cyan(),
        "paused" | "interrupted" => plain.yellow(),
        _ => plain.dim(),
    };
    colour.apply_to(word).to_string()
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Cents, or as many places as a small sum needs.
pub fn dollars(sum: f64) -> String {
    match sum {
        0.0 => "$0".to_owned(),
        ..0.0001 => "<$0.0001".to_owned(),
        ..1.0 => format!("${sum:.4}"),
        _ => format!("${sum:.2}"),
    }
}

/// The price, as far as it is known.
pub fn price(cost: Cost) -> String {
    match (cost.dollars(), cost.known_dollars()) {
        (Some(sum), _) => dollars(sum),
        (None, 0.0) => "cost unknown".to_owned(),
        (None, sum) => format!("at least {}", dollars(sum)),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{time:.1?}"),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// A moment in the user's time zone, in a `strftime` format.
pub fn local(at: Timestamp, format: &str) -> String {
    at.to_zoned(TimeZone::system()).strftime(format).to_string()
}

/// The start of an id, which commands take in its place.
fn short(id: JobId) -> String {
    id.to_string().chars().take(8).collect()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
