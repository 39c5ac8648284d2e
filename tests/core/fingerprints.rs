//! Fingerprints, which stored jobs and caches depend on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reflow_core::Fingerprint;
use serde::Serialize;
use serde_json::json;

fn of(value: impl Serialize) -> Fingerprint {
    Fingerprint::of(&value).unwrap()
}

#[derive(Serialize)]
enum Payment {
    Cash,
    Card(u64),
    Split(i8, char),
    Wire { fee: f64 },
}

#[derive(Serialize)]
struct Order {
    id: u128,
    lines: HashSet<&'static str>,
    payments: Vec<Payment>,
    prices: HashMap<(u8, bool), f32>,
    note: Option<Option<()>>,
}

#[test]
fn a_fingerprint_never_changes() {
    let order = Order {
        id: u128::MAX,
        lines: HashSet::from(["tea", "é", ""]),
        payments: vec![Payment::Cash, Payment::Card(300), Payment::Split(-1, 'x'), Payment::Wire { fee: f64::NAN }],
        prices: HashMap::from([((1, true), 0.5), ((1, false), -0.0)]),
        note: Some(None),
    };
    assert_eq!(of(order).to_string(), "4f3b050a2d34772cd78d850fe61a4e88");
    // The SHA-256 of the bytes `"`, 3, `ann`.
    assert_eq!(of("ann").to_string(), "5a0ff01f5e5954510290699192025669");
}

#[test]
fn the_order_of_maps_sets_and_fields_does_not_count() {
    let pairs = || (0..50).map(|n| (n.to_string(), HashSet::<u32>::from_iter(0..n)));
    assert_eq!(of(HashMap::<_, _>::from_iter(pairs())), of(BTreeMap::from_iter(pairs())));
    assert_eq!(of(HashSet::from([1, 2, 3])), of(BTreeSet::from([3_u64, 2, 1])));

    #[derive(Serialize)]
    struct Person {
        name: &'static str,
        nickname: Option<u8>,
        age: u8,
    }
    assert_eq!(of(Person { name: "ann", nickname: None, age: 7 }), of(json!({ "age": 7, "name": "ann" })));
}

#[test]
fn values_that_differ_have_different_fingerprints() {
    let all = [
        of(()),
        of(None::<()>),
        of(Some(())),
        of(Some(None::<()>)),
        of(1),
        of(-1),
        of(1.0),
        of("1"),
        of([1, 2]),
        of([2, 1]),
        of(HashSet::from([1, 2])),
        of(HashMap::from([(1, 2)])),
        of(["ab", "c"]),
        of(["a", "bc"]),
        of([vec![1], vec![]]),
        of([vec![], vec![1]]),
        of(Payment::Card(1)),
    ];
    assert_eq!(HashSet::<_>::from_iter(&all).len(), all.len());
}
