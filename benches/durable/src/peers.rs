//! The ten steps, as each peer's docs would write them.

use std::sync::Arc;
use std::time::Duration;

use duroxide::providers::sqlite::SqliteProvider;
use duroxide::runtime::registry::ActivityRegistry;
use duroxide::runtime::{Runtime, RuntimeOptions};
use duroxide::{ActivityContext, Client, OrchestrationContext, OrchestrationRegistry, OrchestrationStatus};

use crate::steps::{STEPS, rate};

/// `run` starts a workflow in the caller's process. That is its quickest way: its queues poll each second.
pub async fn dbos(url: &str, callers: u64) -> f64 {
    async fn count(mut count: u64) -> dbos::Result<u64> {
        for _ in 0..STEPS {
            count = dbos::step("add", move || async move { dbos::Result::Ok(count + 1) }).await?;
        }
        Ok(count)
    }
    let dbos = dbos::DBOS::new(dbos::Config { app_version: Some("1".into()), ..dbos::Config::new("bench", url) });
    let workflow = dbos.register_workflow("count", count).unwrap();
    dbos.launch().await.unwrap();
    let call = move |input| {
        let workflow = workflow.clone();
        async move { Some(workflow.run(input).await.unwrap()) }
    };
    let rate = rate(callers, call).await;
    dbos.shutdown().await;
    rate
}

/// With the polling interval that its docs give for SQLite. Its dispatchers fight over SQLite's lock, so that
/// its default of two of each sort may be slower than one. The better of the two counts.
pub async fn duroxide(file: &str, callers: u64) -> f64 {
    // It would log each fight.
    let _ = tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new());
    let by_default = duroxide_with(2, file, callers).await;
    by_default.max(duroxide_with(1, &format!("{file}-alone"), callers).await)
}

async fn duroxide_with(dispatchers: usize, file: &str, callers: u64) -> f64 {
    std::fs::File::create(file).unwrap();
    let store = Arc::new(SqliteProvider::new(&format!("sqlite:{file}"), None).await.unwrap());
    // It would not flush its commits.
    let mut connections = Vec::new();
    for _ in 0..store.get_pool().options().get_max_connections() {
        let mut connection = store.get_pool().acquire().await.unwrap();
        sqlx08::query("PRAGMA synchronous = FULL").execute(&mut *connection).await.unwrap();
        connections.push(connection);
    }
    drop(connections);

    let add = |_: ActivityContext, count: String| async move { Ok((count.parse::<u64>().unwrap() + 1).to_string()) };
    let count = |cx: OrchestrationContext, mut count: String| async move {
        for _ in 0..STEPS {
            count = cx.schedule_activity("Add", count).await?;
        }
        Ok(count)
    };
    let options = RuntimeOptions {
        orchestration_concurrency: dispatchers,
        worker_concurrency: dispatchers,
        dispatcher_min_poll_interval: Duration::from_millis(10),
        ..Default::default()
    };
    let activities = ActivityRegistry::builder().register("Add", add).build();
    let orchestrations = OrchestrationRegistry::builder().register("Count", count).build();
    let runtime = Runtime::start_with_options(store.clone(), activities, orchestrations, options).await;
    let client = Arc::new(Client::new(store));
    let call = move |input: u64| {
        let (client, id) = (client.clone(), format!("count-{input}"));
        async move {
            client.start_orchestration(&id, "Count", input.to_string()).await.ok()?;
            match client.wait_for_orchestration(&id, Duration::from_secs(30)).await.ok()? {
                OrchestrationStatus::Completed { output, .. } => output.parse().ok(),
                _ => None,
            }
        }
    };
    let rate = rate(callers, call).await;
    runtime.shutdown(None).await;
    rate
}
