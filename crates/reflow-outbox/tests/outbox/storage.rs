//! Opening, migrating, and databases that earlier versions wrote.

use std::path::{Path, PathBuf};
use std::process::Command;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Outbox, OutboxError, Pool, Router, Signal, Status};

use crate::support::*;

async fn many_can_migrate_at_once(db: Db) {
    for _ in 0..3 {
        let url = db.another().await;
        let open =
            |url: String| tokio::spawn(async move { Outbox::open(&url).await?.enqueue(TEXT.job(String::new())).await });
        for opened in futures::future::join_all((0..6).map(|_| open(url.clone()))).await {
            opened.unwrap().unwrap();
        }
        assert_eq!(Outbox::open(&url).await.unwrap().list(Filter::newest(99)).await.unwrap().len(), 6);
    }
}

async fn a_newer_schema_is_refused(db: Db) {
    db.execute("INSERT INTO reflow_migration VALUES (999)").await;
    assert!(matches!(Outbox::open(&db.url).await, Err(OutboxError::NewerSchema { found: 999, .. })));
}

async fn a_pool_of_one_connection_is_enough(db: Db) {
    let url = db.another().await;
    let pool: Pool = match db.pool() {
        Pool::Sqlite(_) => {
            let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1);
            pool.connect(&format!("sqlite:{url}?mode=rwc")).await.unwrap().into()
        }
        Pool::Postgres(_) => {
            // The hook must reach the connections that a worker opens for itself.
            let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1).after_connect(|connection, _| {
                Box::pin(async move {
                    sqlx::raw_sql("CREATE SCHEMA IF NOT EXISTS jobs; SET search_path = jobs")
                        .execute(connection)
                        .await
                        .map(drop)
                })
            });
            pool.connect(&url).await.unwrap().into()
        }
    };
    let outbox = Outbox::new(pool).await.unwrap();
    let _worker = outbox.worker(router(Calls::default().step("a").then(flaky(1)))).start().await.unwrap();
    let id = outbox.enqueue(TEXT.job(String::new())).await.unwrap();
    assert_eq!(outbox.wait(id).await.unwrap().output(TEXT).unwrap().value, "a1");
}

#[tokio::test]
async fn a_location_that_cannot_hold_an_outbox_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let notes = folder.path().join("notes.txt").display().to_string();
    std::fs::write(&notes, "not a database, and worth keeping").unwrap();
    let cases = [
        ("sqlite::memory:", "needs a file"),
        (":memory:", "needs a file"),
        ("", "needs a file"),
        ("mysql://user:secret@localhost/db", "not on mysql://"),
        (&format!("{notes}.d/jobs.db"), "notes.txt.d/jobs.db: "),
        (&format!("postgres://user:secret@localhost/db?host={notes}.d"), "No such file"),
        (&notes, "file is not a database"),
    ];
    for (location, cause) in cases {
        let error = Outbox::open(location).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{location}: {error}");
    }
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "not a database, and worth keeping");
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_is_its_owners_alone_and_an_old_one_keeps_its_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let mode = |name: &str| std::fs::metadata(file(name)).unwrap().permissions().mode() & 0o777;
    symlink(file("linked"), file("link")).unwrap();
    let _open = (
        Outbox::open(file("path")).await.unwrap(),
        Outbox::open(&file("text").to_string_lossy()).await.unwrap(),
        Outbox::open(format!("sqlite:{}?mode=rwc", file("url").display())).await.unwrap(),
        Outbox::open(file("link").as_path()).await.unwrap(),
        reflow_outbox::open_cache(&file("cache")).await.unwrap(),
    );
    for name in ["path", "text", "url", "linked", "cache"] {
        assert_eq!(["", "-wal", "-shm"].map(|side| mode(&format!("{name}{side}"))), [0o600; 3], "{name}");
    }

    std::fs::File::create(file("shared")).unwrap().set_permissions(PermissionsExt::from_mode(0o660)).unwrap();
    Outbox::open(file("shared")).await.unwrap();
    assert_eq!(mode("shared"), 0o660);
}

const APPROVAL: Signal<String> = Signal::new("approval");

/// Changing this graph would make the fixtures' checkpoints misfits.
fn sample_graph(first: impl Node<String, String> + 'static, last: impl Node<String, String> + 'static) -> Router {
    let approved = node(|(text, answer): (String, Option<String>)| text + &answer.unwrap()).named("approved");
    router(pipeline(
        "sample",
        (reflow_outbox::durable("first", first), APPROVAL.wait_at_most(500_000 * HOUR), approved, last),
    ))
}

fn first() -> impl Node<String, String> {
    compose("old", (), async |(), text: String, cx| {
        cx.hint("old.hint", "kept");
        reflow_outbox::Log::of(cx).unwrap().write("old line");
        Ok(format!("{text} old {}", reflow_outbox::idempotency_key(cx).unwrap()))
    })
}

/// Leaves a job in each status.
async fn write_samples(db: &Db) {
    let gate = Gate::new();
    for name in ["completed", "dead", "paused", "interrupted", "crashed", "cancelled", "queued"] {
        let job = TEXT.job(Envelope::new(name.to_string()).with_tag("odd", "\0é")).key(name).keep().lease(SECOND);
        let id = db.enqueue(if name == "interrupted" { job.no_restart() } else { job }).await.unwrap();
        if name != "paused" {
            db.signal(id, &APPROVAL, " yes".to_string()).await.unwrap();
        }
        match name {
            "completed" => {
                let worker = db.worker(sample_graph(first(), echo())).start().await.unwrap();
                db.wait(id).await.unwrap();
                worker.shutdown().await.unwrap();
            }
            "paused" => drop(db.attempt(id, &sample_graph(first(), echo())).await),
            "dead" => drop(
                db.attempt(
                    id,
                    &sample_graph(first(), try_node(|_| Err(reflow_core::Error::permanent("declined"))).named("last")),
                )
                .await,
            ),
            "interrupted" => drop(db.run(id, &sample_graph(first(), gate.node()), gate.reached()).await),
            "crashed" => db.crash(id, &sample_graph(first(), gate.node()), gate.reached()).await,
            "cancelled" => db.cancel(id).await.unwrap(),
            _ => {}
        }
    }
}

/// Reads every sample, and takes it to its end.
async fn check_samples(db: &Db) {
    use Status::*;
    let jobs = db.all().await;
    let statuses: Vec<_> = jobs.iter().rev().map(|job| job.status).collect();
    assert_eq!(statuses, [Completed, Dead, Paused, Interrupted, Running, Cancelled, Queued]);
    assert_eq!(jobs[5].cause(), Some("`sample/last` stopped in act: declined"));
    assert_eq!(jobs[5].envelope().unwrap().trace().len(), 6);

    let _worker = db.worker(sample_graph(node(|text: String| text + " new"), echo())).start().await.unwrap();
    for job in jobs {
        let name = job.input(TEXT).unwrap().value;
        assert_eq!(db.enqueue(TEXT.job(String::new()).key(&name)).await.unwrap(), job.id);
        match job.status {
            Dead | Interrupted | Cancelled => db.resend(job.id).await.unwrap(),
            Paused => db.signal(job.id, &APPROVAL, " yes".to_string()).await.unwrap(),
            _ => {}
        }
        let output = db.wait(job.id).await.unwrap().output(TEXT).unwrap();
        assert_eq!(output.tag("odd"), Some("\0é"));
        if matches!(job.status, Cancelled | Queued) {
            assert_eq!(output.value, format!("{name} new yes"));
        } else {
            assert_eq!(output.value, format!("{name} old {} yes", key_of(job.id, "sample/first/old")));
            assert_eq!(output.hints_with("old.hint").count(), 1);
            assert_eq!(db.log(job.id, 0).await.unwrap(), ["old line"]);
        }
    }
}

/// Outside services remember keys, so how they are made is a stored format too.
fn key_of(id: reflow_outbox::JobId, path: &str) -> uuid::Uuid {
    use sha2::Digest;
    let hash = sha2::Sha256::digest(format!("{id} {path}"));
    uuid::Builder::from_custom_bytes(hash[..16].try_into().unwrap()).into_uuid()
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn postgres_tool(name: &str) -> Command {
    Command::new(
        PathBuf::from(std::env::var("REFLOW_TEST_POSTGRES_BIN").expect("REFLOW_TEST_POSTGRES_BIN is not set"))
            .join(name),
    )
}

/// With `REFLOW_WRITE_FIXTURE=v2`, this also adds the fixtures of a new schema. Old ones stay.
async fn this_versions_database_opens_whole(db: Db) {
    write_samples(&db).await;
    if let Ok(version) = std::env::var("REFLOW_WRITE_FIXTURE") {
        let file = fixtures().join(version).display().to_string();
        match db.pool() {
            Pool::Sqlite(_) => db.execute(&format!("VACUUM INTO '{file}.sqlite'")).await,
            Pool::Postgres(_) => {
                let mut dump = postgres_tool("pg_dump");
                assert!(
                    dump.args(["--no-owner", "--file", &format!("{file}.sql"), &db.url]).status().unwrap().success()
                );
            }
        }
    }
    check_samples(&db).await;
}

async fn every_earlier_versions_database_opens_whole(db: Db) {
    let mut opened = 0;
    let files = fixtures().read_dir().unwrap().map(Result::unwrap);
    // The cache keeps its fixtures here too.
    for file in files.filter(|file| file.file_name().to_string_lossy().starts_with('v')).map(|file| file.path()) {
        let url = db.another().await;
        match (db.pool(), file.extension().and_then(|extension| extension.to_str())) {
            (Pool::Sqlite(_), Some("sqlite")) => drop(std::fs::copy(&file, &url).unwrap()),
            (Pool::Postgres(_), Some("sql")) => {
                let restored =
                    postgres_tool("psql").args(["--set=ON_ERROR_STOP=1", &url, "--file"]).arg(&file).output().unwrap();
                assert!(restored.status.success(), "{restored:?}");
            }
            _ => continue,
        }
        check_samples(&Db::at(url, tempfile::tempdir().unwrap()).await).await;
        opened += 1;
    }
    assert!(opened > 0);
}

on_both!(
    many_can_migrate_at_once,
    a_newer_schema_is_refused,
    a_pool_of_one_connection_is_enough,
    this_versions_database_opens_whole,
    every_earlier_versions_database_opens_whole,
);
