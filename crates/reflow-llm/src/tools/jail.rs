//! Keeps file tools inside their folders.

use std::io;
use std::path::{Component, Path, PathBuf};

/// Writing to these would let a model run code or change its own rules without the shell.
const READ_ONLY: [&str; 2] = [".git", ".apex"];
/// The history of other runs.
pub(super) const PRIVATE: &str = ".reflow";
/// An `.env` file with such a part in its name is for sharing, and holds no secret.
const SAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];

#[derive(Clone, Debug)]
pub(super) struct Jail {
    /// What a relative path starts from.
    base: PathBuf,
    pub reads: Vec<PathBuf>,
    pub writes: Writes,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Writes {
    Nowhere,
    /// What can be read, inside the base.
    Readable,
    In(Vec<PathBuf>),
}

impl Jail {
    pub fn new(base: &Path) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", base.display()));
        let base = base.canonicalize().map_err(named)?;
        if !base.is_dir() {
            return Err(named(io::ErrorKind::NotADirectory.into()));
        }
        Ok(Self { reads: vec![base.clone()], writes: Writes::Nowhere, base })
    }

    pub fn roots(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<Vec<PathBuf>> {
        paths.into_iter().map(|path| follow_links(&self.base.join(path))).collect()
    }

    /// The real path of `path`, if it is inside.
    pub fn readable(&self, path: &str) -> io::Result<PathBuf> {
        let real = follow_links(&self.base.join(path))?;
        self.check_read(&real).map(|()| real)
    }

    pub fn writable(&self, path: &str) -> io::Result<PathBuf> {
        let real = follow_links(&self.base.join(path))?;
        self.check_write(&real).map(|()| real)
    }

    /// Like `writable`, but a link at the end stands for itself and not for its target.
    pub fn removable(&self, path: &str) -> io::Result<PathBuf> {
        let path = self.base.join(path);
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::Error::other("it is not a file"))?;
        let real = follow_links(folder)?.join(name);
        self.check_write(&real).map(|()| real)
    }

    pub fn check_read(&self, real: &Path) -> io::Result<()> {
        confine(real, &self.reads).map(drop)
    }

    fn check_write(&self, real: &Path) -> io::Result<()> {
        let inside = match &self.writes {
            Writes::Nowhere => return Err(io::Error::other("these files can only be read")),
            Writes::Readable => {
                self.check_read(real)?;
                // A secret that was opened for reading is not thereby open to writing.
                confine(real, std::slice::from_ref(&self.base))?
            }
            Writes::In(roots) => confine(real, roots)?,
        };
        // No root opens those of the base, since a model may have had a say in it.
        avoid(inside, &READ_ONLY)?;
        real.strip_prefix(&self.base).map_or(Ok(()), |inside| avoid(inside, &READ_ONLY))
    }

    /// The path as a model should see it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.base).unwrap_or(path)
    }
}

/// The part below the nearest root. Only that is checked, so a root opens what it names.
fn confine<'a>(real: &'a Path, roots: &[PathBuf]) -> io::Result<&'a Path> {
    let nearest = roots.iter().filter_map(|root| real.strip_prefix(root).ok()).min_by_key(|rest| rest.iter().count());
    let Some(inside) = nearest else {
        let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
        return Err(io::Error::other(format!("it is outside the allowed folders ({})", roots.join(", "))));
    };
    // A folder of that name is a Python environment.
    if is_env_file(inside) && !real.is_dir() {
        return Err(io::Error::other("it may hold secrets, so it is closed to this tool"));
    }
    avoid(inside, &[PRIVATE]).map(|()| inside)
}

fn avoid(path: &Path, closed: &[&str]) -> io::Result<()> {
    match closed.iter().find(|name| path.iter().any(|part| part.eq_ignore_ascii_case(name))) {
        Some(name) => Err(io::Error::other(format!("{name} is closed to this tool"))),
        None => Ok(()),
    }
}

/// `.env`, `.env.local`, `.env-prod`, `.envrc`, `prod.env` and the like.
fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let parts = || name.split(['.', '-', '_']);
    let leads = name.starts_with('.') && matches!(parts().nth(1), Some("env" | "envrc"));
    (leads || name.ends_with(".env")) && !parts().any(|part| SAMPLES.contains(&part))
}

/// `canonicalize` for a path whose last parts may not exist yet. A link to nowhere is an error.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}
