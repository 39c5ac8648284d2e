//! Reads and writes the files of a folder.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::jail::{Jail, Writes};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_RESULT_BYTES: usize = 100_000;

/// Agents run side by side, and an edit must not undo another made between its read and its write.
static WRITING: Mutex<()> = Mutex::new(());

/// The files of a folder, as far as a model may use them. [`tools`](Self::tools) offers them to an agent.
///
/// It only reads, until it is made [`writable`](Self::writable). No path leaves the folder, by `..`
/// or by a link. `.env` files and `.reflow` are closed, and `.git` and `.apex` cannot be changed.
///
/// The methods that the tools call are public, for tools of your own. They block, and return the
/// text for the model, cut at 100,000 bytes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    pub(super) jail: Jail,
}

/// One replacement of exact text in a file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub struct FileEdit {
    /// The text to replace. It must occur once, unless `replace_all` is set.
    pub old_string: String,
    /// What takes its place.
    pub new_string: String,
    /// Whether to replace it wherever it occurs.
    #[serde(default)]
    pub replace_all: bool,
}

impl Files {
    /// Opens a folder for reading. Relative paths start from it.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { jail: Jail::new(folder.as_ref())? })
    }

    /// Reads only these folders and files, which may lie anywhere. Naming a closed one, as in
    /// `[".", ".env"]`, opens it.
    pub fn readable_in(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<Self> {
        self.jail.reads = self.jail.roots(paths)?;
        Ok(self)
    }

    /// Also writes and deletes what it can read, inside the folder.
    pub fn writable(mut self) -> Self {
        self.jail.writes = Writes::Readable;
        self
    }

    /// Writes and deletes only in these folders and files, whether or not it can read them.
    pub fn writable_in(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<Self> {
        self.jail.writes = Writes::In(self.jail.roots(paths)?);
        Ok(self)
    }

    /// Where a path leads, with links followed, if it may be read. It need not exist.
    pub fn resolve(&self, path: &str) -> io::Result<PathBuf> {
        self.jail.readable(path)
    }

    /// A text file, or `limit` of its lines from line `offset`, counted from 1.
    pub fn read(&self, path: &str, offset: Option<usize>, limit: Option<usize>) -> io::Result<String> {
        let text = about(path, || read_bounded(&self.resolve(path)?))?;
        let skipped = offset.unwrap_or(1).saturating_sub(1);
        Ok(gather(text.split_inclusive('\n').skip(skipped).take(limit.unwrap_or(usize::MAX)), "(no text)"))
    }

    /// Creates a file with its folders, or replaces all that it holds.
    pub fn write(&self, path: &str, content: &str) -> io::Result<String> {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        about(path, || {
            let real = self.jail.writable(path)?;
            let has_secret = |old: String| crate::mask_secrets(&old) != old;
            if content.contains(crate::secrets::MASK) && read_bounded(&real).is_ok_and(has_secret) {
                return Err(io::Error::other(
                    "it holds a secret that was masked for you, and would lose it: edit around that",
                ));
            }
            replace(&real, content)
        })?;
        Ok(format!("Wrote {} bytes to {path}.", content.len()))
    }

    /// Makes all the edits in order, or none. The file must also be readable, since a failed edit tells of its text.
    pub fn edit(&self, path: &str, edits: &[FileEdit]) -> io::Result<String> {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        about(path, || replace(&self.jail.writable(path)?, &edited(read_bounded(&self.resolve(path)?)?, edits)?))?;
        Ok(format!("Edited {path}."))
    }

    /// Deletes a file, or a link and not its target.
    pub fn delete(&self, path: &str) -> io::Result<String> {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        about(path, || fs::remove_file(self.jail.removable(path)?))?;
        Ok(format!("Deleted {path}."))
    }
}

fn edited(mut text: String, edits: &[FileEdit]) -> io::Result<String> {
    // Models write Unix line ends whatever the file has.
    let is_crlf = text.contains("\r\n") && text.matches("\r\n").count() == text.matches('\n').count();
    let fit = |part: &str| if is_crlf { part.replace("\r\n", "\n").replace('\n', "\r\n") } else { part.to_owned() };
    for (position, edit) in edits.iter().enumerate() {
        let old = fit(&edit.old_string);
        let fault = match text.matches(&old).count() {
            _ if old.is_empty() => "is empty".to_owned(),
            0 => "is not in the file".to_owned(),
            count @ 2.. if !edit.replace_all => {
                format!("occurs {count} times: give more of it, or set replace_all")
            }
            _ => {
                text = text.replace(&old, &fit(&edit.new_string));
                continue;
            }
        };
        return Err(io::Error::other(format!(
            "nothing was changed, since old_string of edit {} {fault}",
            position + 1
        )));
    }
    Ok(text)
}

/// A file that exists is swapped whole, so a failed write loses nothing.
fn replace(path: &Path, content: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let Ok(existing) = fs::metadata(path) else {
        fs::create_dir_all(folder)?;
        return fs::write(path, content);
    };
    if !existing.is_file() || existing.permissions().readonly() {
        return Err(io::Error::other("it is not a writable file"));
    }
    let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
    fresh.write_all(content.as_bytes())?;
    fresh.as_file().set_permissions(existing.permissions())?;
    fresh.persist(path).map(drop).map_err(|error| error.error)
}

/// Reads a regular file of bounded size, so that a pipe or a device cannot hang the reader.
pub(super) fn read_bounded(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    io::read_to_string(fs::File::open(path)?.take(MAX_FILE_BYTES))
}

/// Puts the path in front of the work's error.
pub(super) fn about<T>(path: &str, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    work().map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))
}

pub(super) fn gather<S: AsRef<str>>(lines: impl IntoIterator<Item = S>, if_none: &str) -> String {
    let mut text = String::new();
    for (count, line) in lines.into_iter().enumerate() {
        text += line.as_ref();
        if text.len() > MAX_RESULT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
            return format!("{text}\n[cut at {MAX_RESULT_BYTES} bytes, after {count} whole lines]");
        }
    }
    if text.is_empty() { if_none.to_owned() } else { text }
}
