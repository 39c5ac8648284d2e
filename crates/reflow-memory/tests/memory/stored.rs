//! Stores on disk: new ones, and those that release 0.1 wrote.

use reflow_core::{Context, Name, Result, Tool};
use reflow_memory::{Memory, MemoryError, Query, Record};

use crate::support::{Numbers, Place, put, texts};

/// Counts each vowel. The fixtures hold its name and its vectors, so it must not change.
struct Vowels;

impl Tool<Vec<String>, Vec<Vec<f32>>> for Vowels {
    async fn call(&self, texts: Vec<String>, _: &mut Context) -> Result<Vec<Vec<f32>>> {
        Ok(texts.iter().map(|text| "aeiou".chars().map(|vowel| text.matches(vowel).count() as f32).collect()).collect())
    }

    fn name(&self) -> Name {
        "vowels".into()
    }
}

/// A record, with its count of each vowel.
type Counted = (Record, [u8; 5]);

/// The namespaces of a fixture.
fn contents() -> [(&'static str, Vec<Counted>); 2] {
    let notes = vec![
        (Record::new("banana bread").with("author", "Ada").with("year", "1843"), [4, 1, 0, 0, 0]),
        (Record::new("banana bread").with("author", "Bob"), [4, 1, 0, 0, 0]),
        (Record::new("our quiet moon"), [0, 1, 1, 3, 2]),
        (Record::new("it's \"é\"\0\\\n🦀 tea").with("", "\0é'"), [1, 1, 1, 0, 0]),
        (Record::new("rhythm"), [0; 5]),
    ];
    let other = vec![(Record::new("our quiet moon"), [0, 1, 1, 3, 2]), (Record::new("iris"), [0, 0, 2, 0, 0])];
    [("notes", notes), ("tenant/é's", other)]
}

async fn opens_whole(place: Place, dump: &str) {
    place.sql(dump).await;
    assert!(matches!(place.open(Numbers(5)).await, Err(MemoryError::WrongEmbedder { .. })));
    let store = place.open(Vowels).await.unwrap();

    for (namespace, records) in contents() {
        let ask = async |text: &str| store.query(namespace, Query::new(text).limit(99), None).await.unwrap();
        // The score against one vowel is that part of the stored unit vector.
        for (axis, vowel) in ["a", "e", "i", "o", "u"].into_iter().enumerate() {
            let found = ask(vowel).await;
            assert_eq!(found.len(), records.len());
            assert!(found.is_sorted_by(|better, worse| better.score >= worse.score));
            for (record, counts) in &records {
                let length = counts.iter().map(|count| f32::from(count * count)).sum::<f32>().sqrt().max(1.0);
                let score = found.iter().find(|found| found.record == *record).unwrap().score;
                assert!((score - f32::from(counts[axis]) / length).abs() < 1e-6, "{record:?}, {vowel}: {score}");
            }
        }

        // Records keep their ids, and so are not stored twice.
        let found = ask("a").await;
        let (ids, again): (Vec<_>, Vec<_>) = found.iter().map(|found| (found.id.clone(), found.record.clone())).unzip();
        assert!(ids.iter().all(|id| dump.contains(&format!("'{id}'"))), "{ids:?}");
        assert_eq!(store.store(namespace, again, None).await.unwrap(), ids);
        assert_eq!(ask("a").await, found);
    }

    let close = || Query::new("moon").threshold(0.5);
    put(&store, "notes", &["solo"]).await;
    assert_eq!(texts(&store, "notes", close()).await, ["solo", "our quiet moon"]);
    assert_eq!(store.clear("notes").await.unwrap(), 6);
    assert_eq!(texts(&store, "tenant/é's", close()).await, ["our quiet moon"]);
}

#[tokio::test]
async fn a_file_of_release_0_1_opens_whole() {
    opens_whole(Place::file(), include_str!("../fixtures/v1-sqlite.sql")).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_postgres_database_of_release_0_1_opens_whole() {
    opens_whole(Place::postgres().await, include_str!("../fixtures/v1-postgres.sql")).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_is_its_owners_alone() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let store = reflow_memory::Store::open(folder.path().join("memory.db"), Vowels).await.unwrap();
    put(&store, "notes", &["a secret"]).await;
    let files = folder.path().read_dir().unwrap();
    let modes = Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777));
    assert_eq!(modes, [0o600; 3]);
}
