//! A namespace's vectors at one byte a dimension.
//!
//! A scan is bound by memory bandwidth, so it reads these rounded copies. Each knows how far
//! rounding moved it, which bounds its true score: the scan keeps every row that could be among the
//! best, and the caller scores those few exactly.

use std::{cmp::Reverse, collections::BinaryHeap};

/// Products in blocks of this size compile to SIMD multiply-adds.
const BLOCK: usize = 32;
/// Covers the query's own rounding and `f32` arithmetic, up to the largest dimension.
const SLACK: f32 = 0.0025;
/// What 1.0 in a query rounds to.
const QUERY_STEPS: f32 = i16::MAX as f32;

#[derive(Debug, Default)]
pub(super) struct Index {
    rows: Vec<Row>,
    blocks: Vec<[i8; BLOCK]>,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    seq: i64,
    scale: f32,
    error: f32,
}

impl Index {
    /// The newest row's sequence number, or 0.
    pub fn last(&self) -> i64 {
        self.rows.last().map_or(0, |row| row.seq)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.blocks[..])
    }

    /// Adds a unit vector. Rows arrive in order of `seq`.
    pub fn push(&mut self, seq: i64, vector: &[f32]) {
        let scale = vector.iter().fold(f32::EPSILON, |largest, value| largest.max(value.abs())) / f32::from(i8::MAX);
        let mut squared_error = 0.0;
        for values in vector.chunks(BLOCK) {
            let mut block = [0; BLOCK];
            for (byte, value) in block.iter_mut().zip(values) {
                *byte = round(value / scale) as i8;
                squared_error += (value - f32::from(*byte) * scale).powi(2);
            }
            self.blocks.push(block);
        }
        let error = squared_error.sqrt() + SLACK;
        self.rows.push(Row { seq, scale, error });
    }

    /// Drops every row that is not in the sorted list `live`.
    pub fn retain(&mut self, live: &[i64]) {
        let width = self.blocks.len() / self.rows.len().max(1);
        let mut live = live.iter().peekable();
        let mut kept = 0;
        for at in 0..self.rows.len() {
            let row = self.rows[at];
            while live.next_if(|&&seq| seq < row.seq).is_some() {}
            if live.peek() == Some(&&row.seq) {
                self.rows[kept] = row;
                self.blocks.copy_within(at * width..(at + 1) * width, kept * width);
                kept += 1;
            }
        }
        self.rows.truncate(kept);
        self.blocks.truncate(kept * width);
        // Or deleted rows would hold memory that the cache does not count.
        self.rows.shrink_to(2 * kept);
        self.blocks.shrink_to(2 * kept * width);
    }

    /// Every row that could be among the `limit` best that score `threshold` or more.
    pub fn candidates(&self, query: &[f32], limit: usize, threshold: f32) -> Vec<i64> {
        let mut rounded = vec![[0i16; BLOCK]; query.len().div_ceil(BLOCK)];
        for (word, value) in rounded.as_flattened_mut().iter_mut().zip(query) {
            *word = round(value * QUERY_STEPS) as i16;
        }

        // The best scores that rows are sure to reach. Positive floats order as their bits do.
        let mut assured = BinaryHeap::with_capacity(limit + 1);
        let mut cutoff = threshold;
        let mut found = Vec::new();
        for (row, blocks) in self.rows.iter().zip(self.blocks.chunks_exact(rounded.len())) {
            let score = dot(blocks, &rounded) as f32 * row.scale / QUERY_STEPS;
            if score + row.error < cutoff {
                continue;
            }
            found.push((row.seq, score + row.error));
            assured.push(Reverse((score - row.error + 2.0).to_bits()));
            if assured.len() > limit {
                assured.pop();
            }
            if let Some(&Reverse(worst)) = assured.peek().filter(|_| assured.len() == limit) {
                cutoff = cutoff.max(f32::from_bits(worst) - 2.0);
            }
        }
        found.retain(|&(_, at_most)| at_most >= cutoff);
        found.into_iter().map(|(seq, _)| seq).collect()
    }
}

/// `f32::round` is a library call on baseline x86-64.
fn round(value: f32) -> i32 {
    (value + 0.5f32.copysign(value)) as i32
}

/// Cannot overflow: by Cauchy-Schwarz it is within 127 x sqrt(16,000) x `QUERY_STEPS`. A wider sum
/// would keep the compiler from vectorising it.
fn dot(row: &[[i8; BLOCK]], query: &[[i16; BLOCK]]) -> i32 {
    let block = |(row, query): (&[i8; BLOCK], &[i16; BLOCK])| {
        row.iter().zip(query).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>()
    };
    row.iter().zip(query).map(block).sum()
}
