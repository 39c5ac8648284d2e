//! One attempt of one agent: its variables, and what its tools do.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reflow_core::{Context, Error, Result};
use reflow_llm::{FileEdit, Files};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::clock::Clock;
use super::report::lock;
use super::stage::Place;
use super::work::Work;
use super::{Answers, Permission, Question, StageInput, StageOutput, action};
use crate::model::{Declared, JailPath, Tool};
use crate::shell::{self, Script};
use crate::tools::{Builtin, as_text};

const MAX_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Session {
    pub work: Arc<Work>,
    pub input: StageInput,
    pub output: Mutex<StageOutput>,
    /// Why the agent gave up.
    pub failure: Mutex<Option<String>>,

    /// How many steps the agent has begun.
    pub steps: AtomicUsize,
    /// How often this step's model call has failed, rate limits aside.
    pub faults: AtomicU32,
    /// Of each workflow around it, the outermost first.
    places: Vec<Place>,
    clocks: Vec<Clock>,
    /// Fixed when the agent starts, so that it cannot move its jail.
    files: std::sync::OnceLock<Files>,
}

/// A tool call's arguments.
struct Arguments<'a>(&'a Value);

impl Arguments<'_> {
    fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = &self.0[name];
        // Models put numbers and lists in quotes, and leave the quotes off text.
        let requoted = || {
            serde_json::from_value(
                value.as_str().map_or_else(|| Some(value.to_string().into()), |text| text.parse().ok())?,
            )
            .ok()
        };
        serde_json::from_value(value.clone())
            .or_else(|error| requoted().ok_or_else(|| format!("`{name}` is wrong: {error}").into()))
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| format!("the argument `{name}` is missing").into())
    }

    fn text(&self, name: &str) -> Result<String> {
        self.get(name)
    }

    fn edit(&self) -> Result<FileEdit> {
        let (old_string, new_string) = (self.text("old_string")?, self.text("new_string")?);
        Ok(FileEdit { old_string, new_string, replace_all: self.optional("replace_all")?.unwrap_or(false) })
    }
}

impl Session {
    pub fn open(work: Arc<Work>, input: StageInput, cx: &Context) -> Result<Arc<Self>> {
        let thoughts = input.results.values().flat_map(|result| result.thoughts.clone()).collect();
        let output = Mutex::new(StageOutput { thoughts, ..StageOutput::default() });
        let session = Arc::new(Self {
            work,
            input,
            output,
            failure: Mutex::default(),
            steps: 0.into(),
            faults: 0.into(),
            places: cx.resources().cloned().collect(),
            clocks: cx.resources().cloned().collect(),
            files: Default::default(),
        });
        let actor = session.work.agent.actor.as_ref();
        let paths = |templates: Option<&Vec<JailPath>>| -> Result<Vec<String>> {
            templates.into_iter().flatten().map(|root| session.render_path(root)).collect()
        };
        let (reads, writes) =
            (paths(actor.map(|actor| &actor.read_jail))?, paths(actor.map(|actor| &actor.write_jail))?);
        let files = Files::open(&session.work.directory)
            .and_then(|files| if reads.is_empty() { Ok(files) } else { files.readable_in(reads) })
            .and_then(|files| if writes.is_empty() { Ok(files.writable()) } else { files.writable_in(writes) })
            .map_err(|error| Error::permanent(format!("cannot open the agent's folders: {error}")))?;
        _ = session.files.set(files);
        Ok(session)
    }

    /// Tells the user what a call is going to do, and returns that line.
    pub fn announce(self: &Arc<Self>, tool: &Tool, arguments: &Value) -> String {
        let line = action::line(&match tool {
            Tool::Builtin(builtin) => action::of_builtin(*builtin, arguments),
            // As it is written, since its other values may come from the environment.
            Tool::Declared(Declared { command: Some(command), arguments: declared, .. }) if declared.is_empty() => {
                command.clone()
            }
            Tool::Declared(Declared { command: Some(command), .. }) => {
                format!("{} with {}", command.trim(), action::of_arguments(arguments))
            }
            _ => action::of_arguments(arguments),
        });
        self.work.options.user.iter().for_each(|user| user.acting(&self.input.stage, &line));
        line
    }

    /// An error goes back to the model as text.
    pub async fn call(self: &Arc<Self>, tool: &Tool, arguments: &Value) -> Result<String> {
        match tool {
            Tool::Builtin(builtin) => self.builtin(*builtin, Arguments(arguments)).await,
            Tool::Declared(declared) => self.declared(declared, Arguments(arguments)).await,
            Tool::Registered(name) => Err(format!("only a model can call `{name}`").into()),
        }
    }

    async fn declared(self: &Arc<Self>, tool: &Declared, given: Arguments<'_>) -> Result<String> {
        let arguments =
            tool.arguments.iter().map(|(name, _)| Ok((name.clone(), Value::from(as_text(&given.get(name)?)))));
        let arguments = arguments.collect::<Result<Map<_, _>>>()?;
        let Some(template) = &tool.command else {
            self.print(tool, &arguments.values().map(as_text).collect::<Vec<_>>().join("\n"));
            lock(&self.output).outputs.extend(arguments);
            return Ok(if tool.completes { "" } else { "Stored." }.to_owned());
        };
        let script = self.render_command(template, arguments)?;
        let outcome = self.work.shell.run(script.command("/bin/sh", |name| shell::names(template, name))).await;
        self.print(tool, &outcome.as_ref().map_or_else(ToString::to_string, Clone::clone));
        outcome
    }

    fn print(&self, tool: &Declared, text: &str) {
        if let Some(user) = self.work.options.user.as_ref().filter(|_| tool.prints) {
            user.show(&self.input.stage, text);
        }
    }

    async fn builtin(self: &Arc<Self>, tool: Builtin, given: Arguments<'_>) -> Result<String> {
        match tool {
            Builtin::Bash => self.free_form("bash", given.text("command")?).await,
            Builtin::Shell => self.free_form("/bin/sh", given.text("command")?).await,
            Builtin::Complete => Ok(given.optional("reason")?.unwrap_or_default()),
            Builtin::Fail | Builtin::FailStage => {
                *lock(&self.failure) = Some(given.optional("reason")?.unwrap_or_else(|| "no reason given".to_owned()));
                Ok(String::new())
            }
            Builtin::Think => {
                let thought = given.text("thought")?;
                lock(&self.output).thoughts.push(thought);
                Ok("Noted.".to_owned())
            }
            Builtin::ClearThoughts => {
                lock(&self.output).thoughts.clear();
                Ok("Cleared.".to_owned())
            }
            Builtin::Now => Ok(jiff::Zoned::now().strftime("%A %Y-%m-%d %H:%M:%S %Z").to_string()),
            Builtin::Wait => {
                let time = Duration::try_from_secs_f64(given.get("seconds")?).ok().filter(|time| *time <= MAX_WAIT);
                tokio::time::sleep(time.ok_or("`seconds` must be from 0 to 3600")?).await;
                Ok("Done.".to_owned())
            }
            Builtin::Ask => self.ask(&given, Answers::Text).await,
            Builtin::Confirm => {
                self.ask(&given, Answers::YesOrNo { default: given.optional("default")?.unwrap_or(false) }).await
            }
            Builtin::ChooseOne => self.ask(&given, Answers::OneOf(given.get("choices")?)).await,
            Builtin::ChooseMany => self.ask(&given, Answers::AnyOf(given.get("choices")?)).await,
            _ => {
                let (session, arguments) = (self.clone(), given.0.clone());
                tokio::task::spawn_blocking(move || session.file_tool(tool, &Arguments(&arguments))).await?
            }
        }
    }

    fn file_tool(&self, tool: Builtin, given: &Arguments<'_>) -> Result<String> {
        let files = self.files.get().ok_or("the agent has no folders")?;
        let path = match tool {
            Builtin::Read | Builtin::Write | Builtin::Edit | Builtin::MultiEdit => given.text("file_path")?,
            Builtin::Grep | Builtin::Glob | Builtin::ListFolder => {
                given.optional("path")?.unwrap_or_else(|| ".".to_owned())
            }
            _ => given.text("path")?,
        };
        let done: io::Result<String> = match tool {
            Builtin::Read | Builtin::ReadFile => files.read(&path, given.optional("offset")?, given.optional("limit")?),
            Builtin::Write => files.write(&path, &given.text("content")?),
            Builtin::CreateFile => files.write(&path, &given.optional::<String>("content")?.unwrap_or_default()),
            Builtin::Edit => files.edit(&path, &[given.edit()?]),
            Builtin::MultiEdit => {
                let edits: Vec<Value> = given.get("edits")?;
                files.edit(&path, &edits.iter().map(|edit| Arguments(edit).edit()).collect::<Result<Vec<_>>>()?)
            }
            Builtin::Glob => files.glob(&path, &given.text("pattern")?),
            Builtin::Grep => {
                let (glob, ignore_case) = (given.optional::<String>("glob")?, given.optional("ignore_case")?);
                files.grep(&path, &given.text("pattern")?, glob.as_deref(), ignore_case == Some(true))
            }
            Builtin::ListFolder => files.list(&path),
            Builtin::DeleteFile => files.delete(&path),
            _ => Err(io::Error::other("not a file tool")),
        };
        Ok(done?)
    }

    async fn free_form(&self, shell: &str, command: String) -> Result<String> {
        let listed = self.work.agent.allowed.verdict(&command);
        let is_allowed = match listed {
            Some(verdict) => verdict,
            None => self.work.options.allow_shell || self.is_permitted(&command).await,
        };
        if !is_allowed {
            let line = action::line(&command);
            self.places.iter().for_each(|Place(run, stage)| lock(&run.state).refused[*stage].push(line.clone()));
            if let (Some(user), Some(Place(run, stage))) = (&self.work.options.user, self.places.first()) {
                user.refused(&run.definition.stages[*stage].name, &line);
            }
            lock(&self.output).refused.push(line);
            return Err(match listed {
                Some(_) => format!("the command did not run.{}", self.work.agent.allowed.advice()).into(),
                None => "the command did not run: the user has not allowed shell commands (--allow-shell). \
                         Go on without it if you can, and never report it as done"
                    .into(),
            });
        }
        self.work.shell.run(Script { text: command, values: Vec::new() }.command(shell, |_| false)).await
    }

    async fn is_permitted(&self, command: &str) -> bool {
        let (Some(user), Some(Place(run, _))) = (&self.work.options.user, self.places.first()) else { return false };
        let _stopped = Vec::from_iter(self.clocks.iter().map(Clock::stop));
        // One question at a time, so that "always" also answers those that wait.
        let mut permitted = run.permitted.lock().await;
        if permitted.iter().any(|earlier| earlier.as_ref().is_none_or(|earlier| earlier == command)) {
            return true;
        }
        let permission = user.permit(&self.input.stage, command).await;
        match permission {
            Permission::Always => permitted.push(Some(command.to_owned())),
            Permission::Everything => permitted.push(None),
            Permission::No | Permission::Once => {}
        }
        permission != Permission::No
    }

    async fn ask(&self, given: &Arguments<'_>, answers: Answers) -> Result<String> {
        let question = Question { text: given.text("question")?, answers };
        let _stopped = Vec::from_iter(self.clocks.iter().map(Clock::stop));
        let answer = match &self.work.options.user {
            Some(user) => user.ask(&self.input.stage, &question).await,
            None => None,
        };
        answer.ok_or_else(|| "nobody is there to answer".into())
    }
}
