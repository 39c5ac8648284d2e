//! A server's child process, which cannot outlive its owner.
//!
//! rmcp's own transport kills from a spawned task, which never runs if the program is ending.

use std::{
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
};

use reflow_core::{Error, Result};
use rmcp::transport::child_process::process_wrap::tokio::{self as wrap, ChildWrapper, CommandWrap};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout},
    task::JoinHandle,
    time::timeout,
};

/// Bytes kept of the end of standard error.
const TAIL: usize = 1024;

pub(super) struct Program {
    pub name: String,
    /// The values of those of the command's variables that are named like a secret.
    pub secrets: Vec<String>,
    command: Mutex<CommandWrap>,
}

impl Program {
    pub fn new(mut command: Command) -> Self {
        crate::secrets::withhold(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = command.get_program().display().to_string();
        let is_secret = |name: &str| ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| name.contains(word));
        let secrets = (command.get_envs().filter(|(name, _)| is_secret(&name.to_string_lossy().to_uppercase())))
            .filter_map(|(_, value)| Some(value?.to_string_lossy().into_owned()))
            .collect();
        let mut command = CommandWrap::from(tokio::process::Command::from(command));
        #[cfg(unix)]
        command.wrap(wrap::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(wrap::JobObject);
        Self { name, secrets, command: Mutex::new(command) }
    }

    pub fn spawn(&self) -> Result<(Process, (ChildStdout, ChildStdin))> {
        let spawned = self.command.lock().unwrap_or_else(PoisonError::into_inner).spawn();
        let mut child = spawned.map_err(|error| Error::permanent(format!("cannot run `{}`: {error}", self.name)))?;
        let pipes = child.stdout().take().zip(child.stdin().take());
        let stderr = tokio::spawn(tail(child.stderr().take()));
        let process = Process { child, stderr };
        Ok((process, pipes.ok_or("the process has no pipes")?))
    }
}

pub(super) struct Process {
    child: Box<dyn ChildWrapper>,
    stderr: JoinHandle<Vec<u8>>,
}

impl Process {
    pub async fn wait(&mut self) {
        _ = self.child.inner_mut().wait().await;
    }

    /// Asks the whole group to end, and gives it time to.
    pub async fn terminate(mut self) {
        #[cfg(unix)]
        {
            const SIGTERM: i32 = 15;
            _ = self.child.signal(SIGTERM);
        }
        // A launcher such as npx may end before its server does, but they share standard error.
        let ending = async {
            self.wait().await;
            _ = (&mut self.stderr).await;
        };
        _ = timeout(super::GRACE, ending).await;
    }

    /// Ends the process, and returns the end of its standard error to add to a message.
    pub async fn last_words(mut self) -> String {
        _ = self.child.start_kill();
        let tail = timeout(super::GRACE, &mut self.stderr).await.ok().and_then(Result::ok).unwrap_or_default();
        match String::from_utf8_lossy(&tail).trim() {
            "" => String::new(),
            words => format!("; it wrote: {words}"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.start_kill();
        self.stderr.abort();
    }
}

/// Reads to the end, since a full pipe would block the server.
async fn tail(stderr: Option<ChildStderr>) -> Vec<u8> {
    let mut tail = Vec::with_capacity(8 * TAIL);
    let Some(mut stderr) = stderr else { return tail };
    while let Ok(1..) = stderr.read_buf(&mut tail).await {
        tail.drain(..tail.len().saturating_sub(TAIL));
    }
    tail
}
