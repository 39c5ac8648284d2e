use crate::built::output_of;

#[test]
fn every_document_is_indexed_or_a_dead_letter_and_few_calls_are_rate_limited() {
    let output = output_of("batch_ingest");
    let lines: Vec<_> = output.lines().collect();
    let [total, dead_letters @ .., stored, calls] = &lines[..] else { panic!("{output}") };
    assert_eq!((*total, *stored), ("997 indexed, 3 dead letters", "The service stored 997 documents"));

    let mut dead_letters = dead_letters.to_vec();
    dead_letters.sort_unstable();
    assert_eq!(dead_letters, [321, 642, 963].map(|id| format!("  #{id}: HTTP status 422: document {id} is empty")));

    let numbers: Vec<u32> = calls.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
    let [calls, 14, 503, rate_limited, 429] = numbers[..] else { panic!("{calls}") };
    assert!(calls < 250, "the documents were not batched: {output}");
    assert!(rate_limited * 100 < calls, "{output}");
}
