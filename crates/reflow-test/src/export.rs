//! A stored job as a recording.

use std::collections::HashMap;
use std::path::Path;

use reflow_core::{ErrorKind, Setback, Step};
use reflow_outbox::testing::{self, Saved};
use reflow_outbox::{JobId, Outbox, Status};

use crate::error::{Result, TestError};
use crate::recording::{Asked, Gave, Recording};

/// Writes a job's input, its checkpoints and signals, and the errors of its latest attempt to a file, for
/// [`Trial::replay`](crate::Trial::replay). It changes nothing in the database.
pub async fn export(outbox: &Outbox, id: JobId, file: impl AsRef<Path>) -> Result<()> {
    let job = outbox.job(id).await?;
    if job.status == Status::Running || testing::envelopes(&job).1.is_none() {
        return Err(TestError(format!("job {id} is {}, with no attempt that has ended to export", job.status)));
    }
    let ((saved, path_version), envelope) = (testing::saved(outbox, id).await?, job.envelope()?);
    let mut attempts = HashMap::<_, Vec<_>>::new();
    envelope.trace().paths().for_each(|(path, step)| attempts.entry(path).or_default().push(step));

    let (mut steps, mut failures) = (Vec::new(), Vec::new());
    for Saved { path, place, fingerprint, about, answer, timed_out, choice, is_spare } in saved {
        let asked = |gave, is_spare| {
            let about = about.as_ref().map(|about| about.get());
            Asked { is_spare, ..Asked::new(path.clone(), &place, fingerprint.clone(), about, gave) }
        };
        match (choice, answer) {
            (Some(choice), _) => steps.push(asked(Gave::PassedOver(choice), true)),
            (None, Some(answer)) => steps.push(asked(Gave::Answer(answer), is_spare)),
            (None, None) if timed_out => steps.push(asked(Gave::TimedOut, is_spare)),
            (None, None) => {
                failures.extend(attempts.get(&path).into_iter().flatten().map(|step| asked(gave(step), true)))
            }
        }
    }
    steps.append(&mut failures);
    Recording::of(&job, path_version, steps)?.write(file.as_ref())
}

fn gave(step: &Step) -> Gave {
    match step.error() {
        // A timeout around the step fires again by itself. Failing that, the replay is given this error.
        Some(error) if error.kind() == ErrorKind::TimedOut => Gave::Nothing(Some(error.clone())),
        Some(error) => Gave::failure(&Setback::bare(error.clone())),
        None => Gave::Nothing(None),
    }
}
