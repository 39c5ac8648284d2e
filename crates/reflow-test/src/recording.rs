//! The file.

use std::io::Write;
use std::path::Path;

use reflow_core::{Choice, Envelope, Error};
use reflow_outbox::{Job, Status, testing};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::error::{Result, TestError};
use crate::life::failure;

const VERSION: u32 = 1;

pub(crate) type Json = Box<RawValue>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Recording {
    reflow_recording: u32,
    pub path_version: u32,
    /// An envelope.
    pub input: Json,
    /// In the order in which they ended.
    pub steps: Vec<Asked>,
    pub end: End,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Asked {
    pub path: String,
    /// The path without an element's position, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// `None` from a job that 0.1 began.
    pub fingerprint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Json>,
    pub gave: Gave,
    /// The error's cause, under the name of its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<(String, Value)>,
    /// Whether a replay may never come to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spare: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gave {
    /// An envelope.
    Answer(Json),
    /// An envelope of a [`Setback`](reflow_core::Setback).
    Error(Json),
    TimedOut,
    PassedOver(Choice),
    /// It was cut short, with this error if it got one.
    Nothing(Option<Error>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Value(Json),
    Failure(Error),
}

impl Asked {
    pub fn new(path: String, place: &str, fingerprint: Option<String>, about: Option<&str>, gave: Gave) -> Self {
        let place = (place != path).then(|| place.into());
        Self { path, place, fingerprint, asked: about.and_then(value_in), gave, cause: None, is_spare: false }
    }

    pub fn place(&self) -> &str {
        self.place.as_ref().unwrap_or(&self.path)
    }
}

impl Gave {
    pub fn failure(setback: &Envelope<reflow_core::Setback>) -> Self {
        let error = &setback.value.error;
        match to_raw_value(setback) {
            // Whatever interrupted it will do so again.
            Ok(json) if !is_cut_short(error) => Self::Error(json),
            _ => Self::Nothing(Some(error.clone())),
        }
    }
}

fn is_cut_short(error: &Error) -> bool {
    error.is_interruption() && error.kind() != reflow_core::ErrorKind::Paused
}

/// The value in the JSON of an envelope.
pub(crate) fn value_in(envelope: &str) -> Option<Json> {
    Some(serde_json::from_str::<Envelope<Json>>(envelope).ok()?.into_parts().0)
}

pub(crate) fn json(text: impl Into<String>) -> Result<Json> {
    RawValue::from_string(text.into()).map_err(TestError::of)
}

impl Recording {
    pub fn of(job: &Job, path_version: u32, steps: Vec<Asked>) -> Result<Self> {
        let (input, output) = testing::envelopes(job);
        let end = match output.and_then(|output| value_in(output.get())) {
            Some(value) if job.status == Status::Completed => End::Value(value),
            _ => End::Failure(failure(job)?),
        };
        Ok(Self { reflow_recording: VERSION, path_version, input: json(input)?, steps, end })
    }

    pub fn read(file: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            reflow_recording: u64,
        }
        let name = file.display();
        let text =
            std::fs::read_to_string(file).map_err(|cause| TestError(format!("{name} cannot be read: {cause}")))?;
        let text = text.trim_start_matches('\u{feff}');
        let damaged = |cause| TestError(format!("{name} is damaged, or is no recording: {cause}"));
        match serde_json::from_str::<Head>(text).map_err(damaged)?.reflow_recording {
            version if version == u64::from(VERSION) => serde_json::from_str(text).map_err(damaged),
            other => Err(TestError(format!("{name} has format version {other}; this Reflow reads version {VERSION}"))),
        }
    }

    /// Replaces the file whole or not at all.
    pub fn write(&self, file: &Path) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let folder = file.parent().unwrap_or(Path::new(""));
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
            Ok(draft.persist(file).map(drop)?)
        };
        write().map_err(|cause| TestError(format!("{} cannot be written: {cause}", file.display())))
    }
}
