//! What every back end must do.

use reflow_memory::{Memory, MemoryError, Query, Record, Store};

use crate::support::{Numbers, Place, Words, numbers, put, random_vector, texts};

macro_rules! suite {
    ($($case:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $case() {
                super::$case(super::Place::file()).await;
            }
        )*}

        #[cfg(feature = "postgres")]
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs scripts/test-services"]
            async fn $case() {
                super::$case(super::Place::postgres().await).await;
            }
        )*}
    };
}

suite![
    finds_the_closest_first_within_limit_and_threshold,
    namespaces_are_separate,
    a_small_namespace_is_found_among_closer_rows_of_others,
    a_large_namespace_is_found_among_closer_rows_of_others,
    any_text_comes_back_whole,
    a_repeated_record_is_stored_once,
    deleted_records_make_way_for_the_next_best,
    handles_see_each_others_writes_and_deletes,
    concurrent_openers_and_writers_lose_nothing,
    another_embedder_is_refused,
    a_later_schema_is_refused,
    bad_input_is_refused_and_stores_nothing,
    a_storage_error_is_reported,
    long_vectors_work,
];

async fn finds_the_closest_first_within_limit_and_threshold(place: Place) {
    let store = place.open(numbers()).await.unwrap();
    put(&store, "n", &["0 1", "3 4", "-1 0", "7 0", "0 0"]).await;

    let found = store.query("n", Query::new("2 0"), None).await.unwrap();
    let scores: Vec<_> = found.iter().map(|found| found.score).collect();
    assert_eq!(scores, [1.0, 0.6, 0.0, 0.0, -1.0]);
    assert_eq!(texts(&store, "n", Query::new("2 0").limit(2)).await, ["7 0", "3 4"]);
    assert_eq!(texts(&store, "n", Query::new("2 0").threshold(0.6)).await, ["7 0", "3 4"]);
    assert_eq!(texts(&store, "n", Query::new("2 0").threshold(0.601)).await, ["7 0"]);
    assert!(texts(&store, "n", Query::new("2 0").limit(0)).await.is_empty());
    assert!(texts(&store, "n", Query::new(" \n")).await.is_empty());
}

async fn namespaces_are_separate(place: Place) {
    let store = place.open(Words::default()).await.unwrap();
    let ours = put(&store, "ours", &["red apple"]).await;
    put(&store, "'; --%", &["red apple", "red car"]).await;

    assert_eq!(texts(&store, "ours", Query::new("red")).await, ["red apple"]);
    assert!(texts(&store, "%", Query::new("red")).await.is_empty());
    assert_eq!(store.delete("'; --%", &ours).await.unwrap(), 0);
    assert_eq!(store.clear("'; --%").await.unwrap(), 2);
    assert!(texts(&store, "'; --%", Query::new("red")).await.is_empty());
    assert_eq!(texts(&store, "ours", Query::new("red")).await, ["red apple"]);
}

async fn a_small_namespace_is_found_among_closer_rows_of_others(place: Place) {
    let store = place.open(numbers()).await.unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let crowd: Vec<_> = (0..1500).map(|_| format!("9 {}", random_vector(&mut rng, 7))).collect();
    put(&store, "crowd", &crowd).await;
    put(&store, "few", &["-1 0", "-1 1"]).await;
    place.sql("ANALYZE").await;

    assert_eq!(texts(&store, "few", Query::new("1 0")).await, ["-1 1", "-1 0"]);
    assert_eq!(texts(&store, "crowd", Query::new(&crowd[700]).limit(1)).await, [&*crowd[700]]);
    assert_eq!(texts(&store, "crowd", Query::new("1 0").limit(1000)).await.len(), 1000);
}

/// Both are too large for Postgres to search exactly as a matter of course.
async fn a_large_namespace_is_found_among_closer_rows_of_others(place: Place) {
    let (store, exact) = (place.open(Numbers(32)).await.unwrap(), Store::in_memory(Numbers(32)).await.unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut around =
        |centre, count| Vec::from_iter((0..count).map(|_| format!("{centre} {}", random_vector(&mut rng, 30))));
    let (crowd, apart) = (around("9 0", 2100), around("0 9", 2100));
    put(&store, "crowd", &crowd).await;
    put(&store, "apart", &apart).await;
    put(&exact, "apart", &apart).await;
    place.sql("ANALYZE").await;

    for query in around("9 0", 20).into_iter().map(Query::new) {
        assert_eq!(texts(&store, "apart", query.clone()).await, texts(&exact, "apart", query).await);
    }
    // The index is approximate, and built at random.
    let mut found = 0;
    for text in &crowd[..20] {
        found += usize::from(texts(&store, "crowd", Query::new(text).limit(1)).await == [text.as_str()]);
    }
    assert!(found >= 18, "{found} of 20 records were their own best match");
    assert_eq!(texts(&store, "crowd", Query::new("1 0").limit(1000)).await.len(), 1000);
}

async fn any_text_comes_back_whole(place: Place) {
    let record = Record::new("nul \0 quote ' \" \\u0000 ünï 🦀\r\n").with("k\0'", "1.0").with("", "");
    let store = place.open(Words::default()).await.unwrap();
    let ids = store.store("n", vec![record.clone()], None).await.unwrap();
    drop(store);

    let store = place.open(Words::default()).await.unwrap();
    let found = store.query("n", Query::new("quote"), None).await.unwrap();
    assert_eq!((&found[0].id, &found[0].record), (&ids[0], &record));
}

async fn a_repeated_record_is_stored_once(place: Place) {
    let store = place.open(Words::default()).await.unwrap();
    let first = put(&store, "n", &["a", "b", "a"]).await;
    let again = put(&store, "n", &["b"]).await;
    assert_eq!((&first[0], &first[1]), (&first[2], &again[0]));
    // Ids are stored, so they are the same in every release.
    assert_eq!(first[0], "be61475308b494e486753fbb51f0863e");
    assert_eq!(store.clear("n").await.unwrap(), 2);
}

async fn deleted_records_make_way_for_the_next_best(place: Place) {
    let store = place.open(numbers()).await.unwrap();
    let ids = put(&store, "n", &["1 0", "1 1", "0 1"]).await;
    let best = || texts(&store, "n", Query::new("1 0").limit(1));
    assert_eq!(best().await, ["1 0"]);

    assert_eq!(store.delete("n", &[ids[0].clone(), "no such\0id".into()]).await.unwrap(), 1);
    assert_eq!(best().await, ["1 1"]);
    put(&store, "n", &["1 0"]).await;
    assert_eq!(best().await, ["1 0"]);
    assert_eq!(store.delete("n", &ids).await.unwrap(), 3);
    assert!(best().await.is_empty());
}

async fn handles_see_each_others_writes_and_deletes(place: Place) {
    let (reader, writer) = (place.open(numbers()).await.unwrap(), place.open(numbers()).await.unwrap());
    let best = || texts(&reader, "n", Query::new("1 0").limit(1));
    put(&writer, "n", &["0 1"]).await;
    assert_eq!(best().await, ["0 1"]);
    let ids = put(&writer, "n", &["1 0"]).await;
    assert_eq!(best().await, ["1 0"]);
    writer.delete("n", &ids).await.unwrap();
    assert_eq!(best().await, ["0 1"]);
    writer.clear("n").await.unwrap();
    put(&writer, "n", &["-1 0"]).await;
    assert_eq!(best().await, ["-1 0"]);
}

async fn concurrent_openers_and_writers_lose_nothing(place: Place) {
    let writers = (0..6).map(async |writer| {
        let store = place.open(Words::default()).await.unwrap();
        for note in 0..5 {
            let text = format!("writer{writer} note{note}");
            put(&store, "n", &[&text, "shared"]).await;
            assert!(texts(&store, "n", Query::new(&text).limit(100)).await.contains(&text));
        }
        store
    });
    let stores = futures::future::join_all(writers).await;
    assert_eq!(stores[0].clear("n").await.unwrap(), 31);
}

async fn another_embedder_is_refused(place: Place) {
    put(&place.open(Words::default()).await.unwrap(), "n", &["kept"]).await;

    let shorter = Words { dimension: 8, ..Words::default() };
    let message = place.open(shorter).await.unwrap_err().to_string();
    assert!(message.contains("`words` (256 dimensions), and `words` (8 dimensions)"), "{message}");
    for other in [Words { name: "other", ..Words::default() }, Words { seed: 1, ..Words::default() }] {
        assert!(matches!(place.open(other).await, Err(MemoryError::WrongEmbedder { .. })));
    }
    let store = place.open(Words::default()).await.unwrap();
    assert_eq!(texts(&store, "n", Query::new("kept")).await, ["kept"]);
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_store_works_behind_a_stock_pgbouncer() {
    let bouncer = std::env::var("REFLOW_TEST_PGBOUNCER_URL").expect("run through scripts/test-services");
    let Place::Database(direct) = Place::postgres().await else { unreachable!() };
    let url = format!("{bouncer}?dbname={}", direct.rsplit_once('/').unwrap().1);
    finds_the_closest_first_within_limit_and_threshold(Place::Database(url)).await;
}

async fn a_later_schema_is_refused(place: Place) {
    place.open(numbers()).await.unwrap();
    place.sql("UPDATE reflow_memory_meta SET version = 2").await;
    let refused = place.open(numbers()).await;
    assert!(matches!(refused, Err(MemoryError::NewerSchema { found: 2, supported: 1 })));
}

async fn bad_input_is_refused_and_stores_nothing(place: Place) {
    let store = place.open(numbers()).await.unwrap();
    let huge = "1".repeat(2 << 20);
    for (namespace, text, cause) in [
        ("", "1", "a namespace is"),
        ("a\0", "1", "a namespace is"),
        ("n", " ", "blank"),
        ("n", &huge, "over the limit"),
        ("n", "NaN", "not a finite number"),
        ("n", "1 2 3 4 5 6 7 8 9", "9 dimensions, and this memory has 8"),
    ] {
        let mut records = vec![Record::new("1 1"); 40];
        records.push(Record::new(text));
        let error = store.store(namespace, records, None).await.unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains(cause), "{error}");
    }
    for query in [Query::new("1").limit(1001), Query::new("1").threshold(f32::NAN), Query::new(huge)] {
        let error = store.query("n", query, None).await.unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains("a query"), "{error}");
    }
    assert_eq!(store.clear("n").await.unwrap(), 0);
}

async fn a_storage_error_is_reported(place: Place) {
    let store = place.open(numbers()).await.unwrap();
    place.sql("DROP TABLE reflow_memory").await;
    for error in [
        store.store("n", vec![Record::new("1")], None).await.unwrap_err(),
        store.query("n", Query::new("1"), None).await.unwrap_err(),
        store.clear("n").await.unwrap_err(),
    ] {
        assert!(error.is_permanent() && error.to_string().contains("reflow_memory"), "{error}");
    }
}

async fn long_vectors_work(place: Place) {
    let store = place.open(Words { dimension: 4096, ..Words::default() }).await.unwrap();
    put(&store, "n", &["red apple", "blue car"]).await;
    assert_eq!(texts(&store, "n", Query::new("car").limit(1)).await, ["blue car"]);
}
