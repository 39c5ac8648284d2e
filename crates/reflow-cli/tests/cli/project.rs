//! A project in a temporary folder, and `reflow` processes in it.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::model::Model;

pub const CHAIN: &str = "
name: chain
description: Three stages in a row
stages:
  - {name: first, agent: writer, outputs: [plan]}
  - {name: second, agent: writer, dependsOn: first}
  - {name: third, agent: writer, dependsOn: second}
";

pub struct Project {
    pub model: Model,
    pub environment: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Project {
    pub fn empty() -> Self {
        Self { model: Model::start(), environment: Vec::new(), folder: TempDir::new().unwrap() }
    }

    /// An APEX project whose default is this workflow. `writer` has no tools, and `operator` has Bash.
    pub fn with(workflow: &str) -> Self {
        let project = Self::empty();
        let name = workflow.lines().find_map(|line| line.strip_prefix("name: ")).unwrap();
        let config = format!(
            "project: {{name: test}}\nworkflow: {{default: {name}}}\nlimits: {{maxRetries: 0, retryDelayMs: 1}}\n"
        );
        project.write(".apex/config.yaml", config);
        project.write(".apex/agents/writer.md", "---\nname: writer\ndescription: Writes\ntools: []\n---\nWrite.\n");
        project.write(
            ".apex/agents/operator.md",
            "---\nname: operator\ndescription: Operates\ntools: Bash\n---\nOperate.\n",
        );
        project.write(&format!(".apex/workflows/{name}.yaml"), workflow);
        project
    }

    /// Adds to the config's `limits`.
    pub fn limit(&self, limit: &str) {
        let config = fs::read_to_string(self.path(".apex/config.yaml")).unwrap();
        self.write(".apex/config.yaml", config.replace("limits: {", &format!("limits: {{{limit}, ")));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `MODEL` among the arguments stands for the scripted model.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reflow"));
        command.args(
            arguments.iter().map(|&argument| if argument == "MODEL" { self.model.spec() } else { argument.to_owned() }),
        );
        command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", self.folder.path());
        command.envs(self.environment.iter().cloned()).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn reflow(&self, arguments: &[&str], exit: i32) -> Printed {
        self.spawn(arguments).ends_with(exit)
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str], exit: i32) -> Value {
        self.reflow(&[arguments, &["--json"]].concat(), exit).json()
    }

    /// Runs the default workflow, and returns the run's id.
    #[track_caller]
    pub fn run(&self, exit: i32) -> String {
        id(&self.json(&["run", "the task", "-g", "MODEL"], exit))
    }

    /// The bytes of the history's files, as text.
    pub fn stored(&self) -> String {
        let files = fs::read_dir(self.path(".reflow")).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }

    pub fn runs(&self) -> Vec<Value> {
        self.json(&["status", "--limit", "1000"], 0).as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_status(&self, id: &str, status: &str) -> Value {
        wait_for(status, || Some(self.json(&["status", id], 0)).filter(|run| run["status"] == status))
    }

    #[track_caller]
    pub fn wait_for_call(&self, stage: &str) {
        wait_for(stage, || self.model.calls().iter().any(|called| called == stage).then_some(()));
    }
}

pub fn id(run: &Value) -> String {
    run["run_id"].as_str().unwrap().to_owned()
}

/// As in `first succeeded, second failed`.
pub fn steps(run: &Value) -> String {
    let step = |step: &Value| format!("{} {}", step["name"].as_str().unwrap(), step["status"].as_str().unwrap());
    Vec::from_iter(run["steps"].as_array().unwrap().iter().map(step)).join(", ")
}

pub fn example(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/workflows").join(name).display().to_string()
}

pub fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test-services"))
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10).max(started.elapsed() / 10));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Printed {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in:\n{}", self.out))
    }
}

/// What a stream has brought so far.
pub struct Tap(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Tap {
    pub fn on(stream: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let (kept, mut buffer) = (bytes.clone(), [0; 4096]);
        let reader = stream.map(|mut stream| {
            std::thread::spawn(move || {
                while let Ok(count @ 1..) = stream.read(&mut buffer) {
                    kept.lock().unwrap().extend(&buffer[..count]);
                }
            })
        });
        Self(bytes, reader)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, part: &str) -> String {
        wait_for(part, || {
            let (has_ended, text) = (self.1.as_ref().is_none_or(JoinHandle::is_finished), self.text());
            assert!(!has_ended || text.contains(part), "{part:?} is not in:\n{text}");
            text.contains(part).then_some(text)
        })
    }

    pub fn finish(&mut self) -> String {
        self.1.take().into_iter().for_each(|reader| reader.join().unwrap());
        self.text()
    }
}

/// Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    pub out: Tap,
    pub err: Tap,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { out: Tap::on(child.stdout.take()), err: Tap::on(child.stderr.take()), child }
    }

    pub fn input(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn ends_with(mut self, exit: i32) -> Printed {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        let printed = Printed { out: self.out.finish(), err: self.err.finish() };
        assert_eq!(status.code(), Some(exit), "stdout:\n{}\nstderr:\n{}", printed.out, printed.err);
        printed
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
