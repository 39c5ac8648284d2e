//! Connecting to the database that a URL or a path names.

use std::borrow::Cow;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection};

use crate::bells::lock;
use crate::error::{OutboxError, Result};
use crate::link::bounded;
use crate::pool::Pool;

/// A `postgres://` URL, a `sqlite:` URL or the path of a SQLite file, as a string or a path of any type.
// `AsRef<Path>` would refuse what `to_string_lossy` returns.
pub trait Location: Send + Sync {
    #[doc(hidden)]
    fn spelling(&self) -> &Path;
}

macro_rules! locations {
    ($($type:ty),*) => {$(
        impl Location for $type {
            fn spelling(&self) -> &Path {
                Path::new(&**self)
            }
        }
    )*};
}
locations!(&str, String, Cow<'_, str>, Box<str>, Arc<str>, &Path, PathBuf);

impl<T: Location> Location for &T {
    fn spelling(&self) -> &Path {
        T::spelling(self)
    }
}

/// Connects to a location, and has `make` make `what` is to live there.
pub(crate) async fn open<T, Made>(what: &str, location: &Path, make: impl FnOnce(Pool) -> Made) -> Result<T>
where
    Made: Future<Output = Result<T>>,
{
    let text = location.to_string_lossy();
    let text = text.trim();
    let options = match text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
        Some("postgres" | "postgresql") => return make(postgres(text).await?).await,
        Some("sqlite") => text.parse()?,
        // The rest of a URL may hold a password.
        Some(scheme) if text.contains("://") => {
            return Err(OutboxError::invalid(format!("{what} is on postgres:// or sqlite:, not on {scheme}://")));
        }
        // sqlx refuses a name that is not UTF-8. Its lossy spelling would be another file.
        _ => SqliteConnectOptions::new().filename(location.to_str().map_or(location, |_| text.as_ref())),
    };
    let file = options.get_filename().display().to_string();
    async { make(sqlite(options).await?).await }.await.map_err(|error| match error {
        OutboxError::Database(cause) => OutboxError::database(format!("{file}: {cause}")),
        error => error,
    })
}

async fn postgres(url: &str) -> Result<Pool> {
    // PgBouncer refuses this setting of sqlx's, which changes nothing since Postgres 12.
    let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
    // A pool would retry a refused connection for 30 seconds, and then not say why.
    bounded(async { options.connect().await?.close().await }).await??;
    // A connection is pinged when it comes back to its pool. If that was a moment ago, once is enough.
    let pool = PgPoolOptions::new().test_before_acquire(false).before_acquire(|connection, seen| {
        Box::pin(async move {
            if seen.idle_for > Duration::from_millis(50) {
                connection.ping().await?;
            }
            Ok(true)
        })
    });
    Ok(pool.connect_lazy_with(options).into())
}

async fn sqlite(options: SqliteConnectOptions) -> Result<Pool> {
    create_privately(options.get_filename());
    let options = options.create_if_missing(true).busy_timeout(Duration::from_secs(30));
    Ok(SqlitePoolOptions::new().test_before_acquire(false).connect_with(options).await?.into())
}

/// Makes a missing file before SQLite does, which would let everyone read it. Its side files get the same mode.
fn create_privately(file: &Path) {
    // Closing a file drops all of this process's locks on it, so nobody here may open it until then.
    static CREATING: Mutex<()> = Mutex::new(());
    // To SQLite these are not the names of files.
    if file.to_str().is_none_or(|name| name == ":memory:" || name.starts_with("file:")) {
        return;
    }
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let _alone = lock(&CREATING);
    // `exists` follows a link to a missing file, and so does `create`. If this fails, SQLite says why.
    if matches!(file.try_exists(), Ok(false)) {
        drop(options.append(true).create(true).open(file));
    }
}
