//! Keeps the history from other accounts.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reflow_outbox::sqlx::sqlite::SqliteConnectOptions;

use super::URL_VARIABLE;

/// Makes the folder, for its owner alone and ignored by git.
pub fn folder(folder: &Path) -> Result<()> {
    // A repository could bring a link to any folder.
    ensure!(!folder.is_symlink(), "it is a link; to keep runs elsewhere, set {URL_VARIABLE}");
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    if folder.join(".gitignore").symlink_metadata().is_err() {
        fs::write(folder.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

/// The file that a database's location names, if it names one.
pub fn sqlite_file(location: &str) -> Option<PathBuf> {
    let location = location.trim();
    let file = match location.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
        Some("sqlite") => location.parse::<SqliteConnectOptions>().ok()?.get_filename().to_owned(),
        Some("postgres" | "postgresql") => return None,
        _ if location.contains("://") => return None,
        _ => location.into(),
    };
    file.to_str().is_none_or(|name| name != ":memory:" && !name.starts_with("file:")).then_some(file)
}

/// A database that everybody can read, as 0.1 made them, becomes its owner's. One that only a group shares was set
/// up so, and stays.
#[cfg(unix)]
pub fn database(file: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    for ending in ["", "-wal", "-shm"] {
        let mut part = file.clone().into_os_string();
        part.push(ending);
        let Some(found) = fs::metadata(&part).ok().filter(fs::Metadata::is_file) else { continue };
        let mode = found.permissions().mode();
        if mode & 0o007 != 0 {
            match fs::set_permissions(&part, fs::Permissions::from_mode(mode & 0o700)) {
                // Another process has just closed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                changed => changed?,
            }
        }
    }
    Ok(())
}

#[cfg(not(unix))]
pub fn database(_: &Path) -> io::Result<()> {
    Ok(())
}
