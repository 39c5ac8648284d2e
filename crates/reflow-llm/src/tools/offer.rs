//! Files and the shell as a model sees them.

use std::{io, process::Command, sync::Arc};

use reflow_core::{Context, Error, Name, Result, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::{FileEdit, Files, Shell, jail::Writes};
use crate::AgentTool;

#[derive(Deserialize, JsonSchema)]
struct Read {
    path: String,
    /// The first line, counted from 1.
    offset: Option<usize>,
    /// How many lines.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct List {
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Glob {
    pattern: String,
    /// The folder to search.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Grep {
    pattern: String,
    /// The folder or file to search.
    path: Option<String>,
    /// Only files that match this, such as *.rs.
    glob: Option<String>,
    ignore_case: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    path: String,
    edits: Vec<FileEdit>,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Run {
    command: String,
}

impl Files {
    /// `read_file`, `list_folder`, `glob` and `grep`; and if it may write, `write_file`, `edit_file`
    /// and `delete_file`, which are [exclusive](AgentTool::exclusive).
    pub fn tools(&self) -> Vec<AgentTool> {
        fn or_here(path: &Option<String>) -> &str {
            path.as_deref().unwrap_or(".")
        }
        let reading = [
            self.tool("read_file", "Read a text file, or some of its lines.", |files, given: Read| {
                files.read(&given.path, given.offset, given.limit)
            }),
            self.tool("list_folder", "List what a folder holds.", |files, given: List| {
                files.list(or_here(&given.path))
            }),
            self.tool("glob", "List the files that match a pattern such as src/**/*.rs.", |files, given: Glob| {
                files.glob(or_here(&given.path), &given.pattern)
            }),
            self.tool("grep", "List the lines that match a regular expression.", |files, given: Grep| {
                files.grep(or_here(&given.path), &given.pattern, given.glob.as_deref(), given.ignore_case == Some(true))
            }),
        ];
        let writing = [
            self.tool("write_file", "Create a file, or replace all that it holds.", |files, given: Write| {
                files.write(&given.path, &given.content)
            }),
            self.tool(
                "edit_file",
                "Replace exact text in a file. If one edit fails, none is made.",
                |files, given: Edit| files.edit(&given.path, &given.edits),
            ),
            self.tool("delete_file", "Delete a file.", |files, given: Delete| files.delete(&given.path)),
        ];
        let writing = writing.into_iter().filter(|_| self.jail.writes != Writes::Nowhere);
        reading.into_iter().chain(writing.map(AgentTool::exclusive)).collect()
    }

    fn tool<I>(&self, name: &'static str, description: &str, work: fn(&Self, I) -> io::Result<String>) -> AgentTool
    where
        I: JsonSchema + DeserializeOwned + Send + 'static,
    {
        AgentTool::new(description, FileTool { name, files: Arc::new(self.clone()), work })
    }
}

struct FileTool<I> {
    name: &'static str,
    files: Arc<Files>,
    work: fn(&Files, I) -> io::Result<String>,
}

impl<I: Send + 'static> Tool<I, String> for FileTool<I> {
    async fn call(&self, given: I, _: &mut Context) -> Result<String> {
        let (files, work) = (self.files.clone(), self.work);
        Ok(tokio::task::spawn_blocking(move || work(&files, given)).await??)
    }

    fn name(&self) -> Name {
        self.name.into()
    }
}

impl Shell {
    /// The [exclusive](AgentTool::exclusive) tool `shell`, which runs with `/bin/sh` each command that `allow` agrees to.
    ///
    /// A command can do all that this program can: no jail holds it.
    pub fn tool<Verdict>(self, allow: impl Fn(String) -> Verdict + Send + Sync + 'static) -> AgentTool
    where
        Verdict: Future<Output = bool> + Send,
    {
        AgentTool::new("Run a shell command, and get its output.", ShellTool(self, allow)).exclusive()
    }
}

struct ShellTool<Allow>(Shell, Allow);

impl<Verdict: Future<Output = bool> + Send, Allow> Tool<Run, String> for ShellTool<Allow>
where
    Allow: Fn(String) -> Verdict + Send + Sync,
{
    async fn call(&self, given: Run, _: &mut Context) -> Result<String> {
        if !self.1(given.command.clone()).await {
            return Err(Error::permanent("the command did not run: it is not allowed. Go on without it"));
        }
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--", &given.command]);
        let text = self.0.run(command).await?;
        // Some providers refuse an empty result.
        Ok(if text.is_empty() { "(no output)".into() } else { text })
    }

    fn name(&self) -> Name {
        "shell".into()
    }
}
