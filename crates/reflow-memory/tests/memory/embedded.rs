//! What is particular to SQLite.

use futures::FutureExt;
use reflow_memory::{Match, Memory, Query, Record, Store};

use crate::support::{Numbers, Place, Words, numbers, put, random_vector, texts};

#[tokio::test]
async fn the_scan_agrees_with_scoring_every_row() {
    let mut rng = fastrand::Rng::with_seed(7);
    // A large first value makes the rounding of the others coarse, and the scores close.
    for (dimension, lead) in [(2, 0), (33, 0), (100, 0), (64, 40)] {
        let mut text = || format!("{lead} {}", random_vector(&mut rng, dimension - 1));
        let store = Store::in_memory(Numbers(dimension)).await.unwrap();
        put(&store, "n", &(0..400).map(|_| text()).collect::<Vec<_>>()).await;

        for limit in [1, 2, 5, 20, 100] {
            let query = Query::new(text());
            let ask = async |query| store.query("n", query, None).await.unwrap();
            let all = ask(query.clone().limit(1000)).await;
            assert_eq!(all.len(), 400);
            assert_eq!(ask(query.clone().limit(limit)).await, all[..limit]);

            let threshold = all[limit].score;
            let above = all.iter().take_while(|found| found.score >= threshold).count();
            assert_eq!(ask(query.limit(1000).threshold(threshold)).await, all[..above]);
        }
    }
}

#[tokio::test]
async fn a_stalled_or_cancelled_call_harms_no_other() {
    let store = Store::in_memory(numbers()).await.unwrap();
    put(&store, "n", &["1 0"]).await;

    let mut stalled = Box::pin(store.query("n", Query::new("1"), None));
    assert!((&mut stalled).now_or_never().is_none());
    assert!(store.store("m", vec![Record::new("1")], None).now_or_never().is_none());
    assert_eq!(texts(&store, "n", Query::new("1")).await, ["1 0"]);
}

#[tokio::test]
async fn only_the_indexes_used_last_stay_in_memory() {
    let place = Place::file();
    let store = place.open(numbers()).await.unwrap().cache_bytes(4096);
    let ask = async |namespace: &str| store.query(namespace, Query::new("1").limit(1), None).await;
    put(&store, "large", &(0..200).map(|row| format!("1 {row}")).collect::<Vec<_>>()).await;
    ask("large").await.unwrap();
    for tenant in (0..40).map(|tenant| tenant.to_string()) {
        put(&store, &tenant, &[format!("1 {tenant}")]).await;
        assert_eq!(ask(&tenant).await.unwrap()[0].record.text, format!("1 {tenant}"));
        ask("0").await.unwrap();
    }
    assert_eq!(ask("1").await.unwrap()[0].record.text, "1 1");

    // Only loading an index notices this damage.
    place.sql("UPDATE reflow_memory SET embedding = x'0000803f'").await;
    for (namespace, is_kept) in [("large", true), ("0", true), ("39", true), ("2", false), ("20", false)] {
        assert_eq!(ask(namespace).await.is_ok(), is_kept, "{namespace}");
    }
}

#[tokio::test]
async fn stores_in_memory_are_separate() {
    let first = Store::in_memory(Words::default()).await.unwrap();
    put(&first, "n", &["secret"]).await;
    let second = Store::in_memory(Words::default()).await.unwrap();
    assert!(texts(&second, "n", Query::new("secret")).await.is_empty());
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, notes) = (folder.path().join("notes.txt"), "my notes\n".repeat(100));
    std::fs::write(&path, &notes).unwrap();

    let message = Store::open(&path, numbers()).await.unwrap_err().to_string();
    assert!(message.contains("notes.txt") && message.contains("not a database"), "{message}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), notes);
    assert!(Store::open("", numbers()).await.is_err());
}

#[tokio::test]
async fn a_file_of_schema_version_1_opens_whole() {
    let place = Place::file();
    place
        .sql(
            r#"CREATE TABLE reflow_memory_meta (version INTEGER NOT NULL, embedder TEXT NOT NULL, probe BLOB NOT NULL);
            CREATE TABLE reflow_memory (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
                namespace TEXT NOT NULL, record TEXT NOT NULL, embedding BLOB NOT NULL);
            CREATE INDEX reflow_memory_namespace ON reflow_memory (namespace, seq);
            INSERT INTO reflow_memory_meta VALUES (1, 'Numbers', x'0000000000000000');
            INSERT INTO reflow_memory VALUES (1, 'id', 'n', '{"text":"old","metadata":{"k":"v"}}', x'000000000000803f');"#,
        )
        .await;
    let found = place.open(Numbers(2)).await.unwrap().query("n", Query::new("0 1"), None).await.unwrap();
    assert_eq!(found, [Match { id: "id".into(), record: Record::new("old").with("k", "v"), score: 1.0 }]);
}
