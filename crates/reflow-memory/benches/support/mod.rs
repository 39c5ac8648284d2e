//! Seeded vectors that cluster as texts do: 20 fields, each of 50 topics.

use std::time::Duration;

use reflow_core::{Context, Result, Tool};

pub const DIMENSION: usize = 384;
pub const QUERIES: u64 = 100;
pub const FIELDS: u64 = 20;
const TOPICS: u64 = 1000;
/// Texts from this number on have a field and a topic of their own.
pub const STRAY: u64 = 1 << 40;

/// Takes the text for a number, which gives the topic and seeds the rest.
pub struct Seeded;

impl Tool<Vec<String>, Vec<Vec<f32>>> for Seeded {
    async fn call(&self, texts: Vec<String>, _: &mut Context) -> Result<Vec<Vec<f32>>> {
        Ok(texts.iter().map(|text| vector(text.parse().unwrap_or(0))).collect())
    }
}

/// Two vectors score about 0.6 in one topic, 0.25 in one field, and else 0. Their length is about 1.
pub fn vector(text: u64) -> Vec<f32> {
    let (field, topic) = if text < STRAY { (text % FIELDS, FIELDS + text % TOPICS) } else { (text * 2, text * 3) };
    let parts = [(field, 0.5), (topic, 0.6), (FIELDS + TOPICS + text, 0.62)];
    let mut vector = vec![0.0; DIMENSION];
    for (seed, weight) in parts {
        let (mut rng, scale) = (fastrand::Rng::with_seed(seed), weight * (12.0 / DIMENSION as f32).sqrt());
        vector.iter_mut().for_each(|value| *value += (rng.f32() - 0.5) * scale);
    }
    vector
}

/// The numbers among the arguments, or else these.
pub fn sizes(default: &[u64]) -> Vec<u64> {
    let given = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse().ok()));
    if given.is_empty() { default.to_vec() } else { given }
}

/// In milliseconds.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    times[times.len() * percent / 100 - 1].as_secs_f64() * 1e3
}
