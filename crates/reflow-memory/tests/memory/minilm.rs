//! The real model.

use reflow_core::{run, tool_node};
use reflow_memory::{MiniLm, Query, Store};

use crate::support::{put, texts};

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn finds_by_meaning_and_scores_as_sentence_transformers_does() {
    let model = MiniLm::from_hub().await.unwrap();
    let sentences = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."];
    let vectors = run(&tool_node(&model), sentences.map(String::from).to_vec()).await.unwrap().value;
    let score = |other: usize| vectors[0].iter().zip(&vectors[other]).map(|(a, b)| a * b).sum::<f32>();
    // The figures that sentence-transformers publishes in its README.
    assert!((score(1) - 0.6660).abs() < 1e-3 && (score(2) - 0.1046).abs() < 1e-3);

    let store = Store::in_memory(model).await.unwrap();
    put(&store, "n", &sentences[1..]).await;
    assert_eq!(texts(&store, "n", Query::new("football trip").limit(1)).await, [sentences[2]]);
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn the_end_of_a_long_text_counts() {
    let store = Store::in_memory(MiniLm::from_hub().await.unwrap()).await.unwrap();
    let ends = ["The invoice was paid by bank transfer. ", "Penguins swim in the cold sea. "];
    let long = ends.map(|end| "note ".repeat(254) + &end.repeat(6));
    put(&store, "n", &long).await;
    for (query, text) in ["payment of a bill", "birds of Antarctica"].into_iter().zip(long) {
        assert_eq!(texts(&store, "n", Query::new(query).limit(1)).await, [text]);
    }
}

#[tokio::test]
async fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let message = MiniLm::from_folder(folder.path()).await.unwrap_err().to_string();
    assert!(message.contains("config.json"), "{message}");
}
