//! The serial form of traces, envelopes, hints and errors. Stored data must stay readable: a
//! change that older data does not fit needs a new [`VERSION`] and a way to read the old one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Site;
use crate::hint::Text;
use crate::notes::Notes;
use crate::path::Position;
use crate::trace::{Detail, Index, Omitted};
use crate::{Attribute, Context, Cost, Envelope, Error, ErrorKind, Hint, Name, Status, Step, StepKind, Trace};

const VERSION: u32 = 1;

/// Serialises what an iterator yields, without collecting it.
struct Each<Items>(Items);

impl<Items: Iterator<Item: Serialize> + Clone> Serialize for Each<Items> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
struct TraceForm<Steps> {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    steps: Steps,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    omitted: Option<Omitted>,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => {
            Err(D::Error::custom(format!("the trace has format version {other}; this Reflow reads version {VERSION}")))
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StepForm<'a> {
    name: Cow<'a, Name>,
    kind: StepKind,
    depth: u16,
    status: Status,
    start_unix_nanos: u64,
    duration_nanos: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    number: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    attempt: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    branch: bool,

    #[serde(default, skip_serializing_if = "is_default")]
    attributes: Cow<'a, [(Name, Attribute)]>,
    #[serde(default, skip_serializing_if = "is_default")]
    hints: Cow<'a, [Hint]>,
    #[serde(default, skip_serializing_if = "is_default")]
    usage: Cost,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skip_reason: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
    #[serde(default, skip_serializing_if = "is_default")]
    passed_on: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    refused_output: bool,
}

impl<'a> From<&'a Step> for StepForm<'a> {
    fn from(step: &'a Step) -> Self {
        Self {
            name: Cow::Borrowed(&step.name),
            kind: step.kind,
            depth: step.depth,
            status: step.status,
            start_unix_nanos: step.start.map_or(0, NonZeroU64::get),
            duration_nanos: step.nanos,
            position: step.position(),
            number: Some(step.number.map_or(0, NonZeroU32::get)).filter(|&number| number != 1),
            attempt: step.attempt.map_or(0, NonZeroU32::get),
            branch: step.is_branch(),
            attributes: step.attributes().into(),
            hints: step.hints().into(),
            usage: step.cost(),
            skip_reason: step.skip_reason().map(Cow::from),
            error: step.error().cloned(),
            passed_on: step.error().is_some() && !step.is_cause(),
            refused_output: step.refused_output(),
        }
    }
}

impl From<StepForm<'_>> for Step {
    fn from(form: StepForm<'_>) -> Self {
        let detail = Detail {
            attributes: form.attributes.into(),
            cost: form.usage,
            skipped: form.skip_reason.map(String::from),
            error: form.error,
            passed_on: form.passed_on,
            refused_output: form.refused_output,
        };
        let blank = detail.attributes.is_empty()
            && is_default(&detail.cost)
            && detail.skipped.is_none()
            && detail.error.is_none();
        Self {
            hints: form.hints.into_owned().into(),
            name: form.name.into_owned(),
            start: NonZeroU64::new(form.start_unix_nanos),
            nanos: form.duration_nanos,
            position: form.position.map(Position::new),
            detail: (!blank).then(|| Box::new(detail)).into(),
            number: NonZeroU32::new(form.number.unwrap_or(1)),
            attempt: NonZeroU32::new(form.attempt),
            outer: (!form.branch).then(|| Index::new(0)),
            depth: form.depth,
            kind: form.kind,
            status: form.status,
        }
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StepForm::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StepForm::deserialize(deserializer).map(Self::from)
    }
}

impl Serialize for Trace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let omitted = (self.omitted() > 0).then(|| self.all_omitted());
        TraceForm { version: VERSION, steps: Each(self.steps()), omitted }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Trace {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let TraceForm::<Vec<Step>> { steps, omitted, .. } = TraceForm::deserialize(deserializer)?;
        let mut deepest = 0;
        for (index, step) in steps.iter().enumerate() {
            let refuse =
                |why| Err(D::Error::custom(format!("step {index} of the trace has depth {}{why}", step.depth)));
            if step.depth() > deepest {
                return refuse(" but no parent".into());
            }
            if step.depth() >= Self::MAX_DEPTH {
                return refuse(format!(", and a trace has at most {} levels", Self::MAX_DEPTH));
            }
            deepest = step.depth() + 1;
        }
        Ok(Self::stored(steps, omitted))
    }
}

#[derive(Serialize, Deserialize)]
struct EnvelopeForm<Value, Hints, Tags, Steps> {
    value: Value,
    #[serde(default)]
    hints: Hints,
    #[serde(default)]
    tags: Tags,
    #[serde(default)]
    trace: Steps,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
}

impl<T> Envelope<T> {
    /// Its serial form, with this in the place of its value.
    pub(crate) fn form(&self, value: impl Serialize) -> impl Serialize {
        let (hints, tags) = (Vec::from_iter(self.hints()), BTreeMap::from_iter(self.tags()));
        EnvelopeForm { value, hints, tags, trace: self.trace(), position: self.position() }
    }
}

impl<T: Serialize> Serialize for Envelope<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.form(&self.value).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Envelope<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let form = EnvelopeForm::<T, Vec<Hint>, BTreeMap<Name, String>, Trace>::deserialize(deserializer)?;
        let mut context = Box::new(Context::root());
        (context.notes, context.trace) = (Notes::from_parts(form.hints, form.tags), form.trace);
        context.position = form.position.map(Position::new);
        Ok(Self { value: form.value, context })
    }
}

// Formats that write a struct's name have stored this one.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Fields")]
struct HintForm<Message> {
    code: Name,
    message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    span: Option<Range<usize>>,
    node: Name,
}

impl Serialize for Hint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (code, node) = (self.code.clone(), self.node.clone());
        HintForm { code, message: self.message(), span: self.span(), node }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Hint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let HintForm { code, message, span, node } = HintForm::deserialize(deserializer)?;
        Ok(Self { code, text: Text::new(message, span), node })
    }
}

/// The cause is kept as its message.
#[derive(Serialize, Deserialize)]
struct ErrorForm {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    permanent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    later: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    overload: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wait: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    site: Option<Site>,
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (permanent, wait, site) = (self.is_permanent(), self.wait(), self.0.site.clone());
        let (overload, class, later) = (self.is_overload(), self.0.class.clone(), self.0.is_for_later);
        ErrorForm { kind: self.kind(), message: self.to_string(), class, permanent, later, overload, wait, site }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ErrorForm { kind, message, class, permanent, later, overload, wait, site } =
            ErrorForm::deserialize(deserializer)?;
        Ok(Self::of(kind, message).edit(|error| {
            (error.permanent, error.wait, error.site) = (permanent, wait, site);
            (error.load.is_overload, error.class, error.is_for_later) = (overload, class, later);
        }))
    }
}
