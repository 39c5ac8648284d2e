//! Runs commands with a time limit, an output limit and no provider keys.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use reflow_core::Result;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// How much is kept from the start, and from the end, of each stream.
const KEPT_BYTES: usize = 16 << 10;
/// A command that writes this much to one stream is stopped.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// How long to wait for a stream that a process outside the group still holds open.
const DRAIN: Duration = Duration::from_secs(2);

/// A process group that is killed when this value is dropped.
///
/// Its leader waits on a pipe from us and kills the group when the pipe closes. So the group also
/// ends if this program is killed outright, which no destructor would see.
#[derive(Debug)]
struct Group(Child);

impl Group {
    /// Starts a group, which `command` joins when it is spawned.
    #[cfg(unix)]
    async fn around(command: &mut Command) -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM TTIN TTOU; echo; read _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = leader.id().and_then(|id| i32::try_from(id).ok());
        let (Some(id), Some(ready)) = (id, &mut leader.stdout) else {
            return Err(io::Error::other("the process group did not start"));
        };
        ready.read_u8().await?;
        command.process_group(id);
        Ok(Self(leader))
    }

    #[cfg(not(unix))]
    async fn around(_: &mut Command) -> io::Result<Self> {
        Err(io::Error::other("commands run only on Unix"))
    }

    async fn end(mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait().await;
    }
}

/// Runs commands in a folder, on Unix. [`tool`](Self::tool) offers it to an agent.
///
/// A command inherits no [secret](crate::is_secret_variable) that it does not set. All that it
/// started is killed when it ends, times out or is dropped, and when this program is killed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shell {
    folder: PathBuf,
    timeout: Duration,
}

impl Shell {
    /// A shell whose commands start in this folder.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), timeout: Duration::from_secs(120) }
    }

    /// Limits the time of each command. The default is 120 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs a command in the folder, with no input, and returns the first and last 16 KiB of each of
    /// its outputs. If it fails, the error has those and its exit code.
    pub async fn run(&self, mut command: std::process::Command) -> Result<String> {
        crate::secrets::withhold(&mut command);
        let program = command.get_program().display().to_string();
        let mut command = Command::from(command);
        command.current_dir(&self.folder).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let group = Group::around(&mut command).await?;
        let mut child =
            command.spawn().map_err(|error| format!("cannot start {program} in {}: {error}", self.folder.display()))?;
        let (mut stdout, mut stderr) = (Capture::default(), Capture::default());
        let ending = {
            let (out, err) = (child.stdout.take(), child.stderr.take());
            let reading = async { tokio::try_join!(stdout.read(out), stderr.read(err)) };
            let mut reading = std::pin::pin!(futures::future::maybe_done(reading));
            let overflow = async {
                reading.as_mut().await;
                match reading.as_mut().output_mut() {
                    Some(Err(error)) => error.to_string(),
                    _ => std::future::pending().await,
                }
            };
            let ending = tokio::select! {
                status = child.wait() => Ok(status?),
                reason = overflow => Err(reason),
                () = tokio::time::sleep(self.timeout) => Err(format!("it ran for more than {:?}", self.timeout)),
            };
            group.end().await;
            let _ = timeout(DRAIN, reading).await;
            ending
        };
        describe(stdout.into_text(), stderr.into_text(), ending)
    }
}

fn describe(stdout: String, stderr: String, ending: Result<ExitStatus, String>) -> Result<String> {
    let failure = match ending {
        Ok(status) if status.success() => None,
        Ok(status) => {
            Some(status.code().map_or_else(|| format!("STOPPED: {status}"), |code| format!("EXIT CODE: {code}")))
        }
        Err(reason) => Some(format!("STOPPED: {reason}")),
    };
    let succeeded = failure.is_none();
    let stderr = if succeeded || stderr.is_empty() { stderr } else { format!("ERROR: {stderr}") };
    let parts = [stdout, failure.unwrap_or_default(), stderr];
    let text = crate::mask_secrets(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"));
    if succeeded { Ok(text) } else { Err(text.into()) }
}

#[derive(Default)]
struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
}

impl Capture {
    async fn read(&mut self, stream: Option<impl AsyncRead + Unpin>) -> io::Result<()> {
        let Some(mut stream) = stream else { return Ok(()) };
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = stream.read(&mut buffer).await? {
            let (head, tail) = buffer[..count].split_at(count.min(KEPT_BYTES - self.head.len()));
            self.head.extend(head);
            self.tail.extend(tail);
            self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES));
            self.total += count;
            if self.total > MAX_OUTPUT_BYTES {
                return Err(io::Error::other(format!("it wrote more than {} MiB", MAX_OUTPUT_BYTES >> 20)));
            }
        }
        Ok(())
    }

    fn into_text(mut self) -> String {
        let left_out = self.total - self.head.len() - self.tail.len();
        if left_out > 0 {
            self.head.extend(format!("\n[{left_out} bytes left out]\n").bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).trim().to_owned()
    }
}
