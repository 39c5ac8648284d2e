//! What model calls cost: their tokens by kind, and their price.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use crate::Usage;

const NANOS: f64 = 1e9;

/// A [`Usage`] in detail, with its price where that is known. Start from `Cost::from(usage)`.
///
/// Its serial form extends that of `Usage`, so either reads the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Cost {
    /// Tokens sent to the model, cached or not.
    pub input_tokens: u64,
    /// Tokens that it produced, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serial::is_default"))]
    pub cache_read_tokens: u64,
    /// The part of the input that was written to that cache.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serial::is_default"))]
    pub cache_write_tokens: u64,
    /// The part of the output that was reasoning.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serial::is_default"))]
    pub reasoning_tokens: u64,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serial::is_default"))]
    priced_tokens: u64,
    /// A whole number, so that a sum does not depend on its order.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serial::is_default"))]
    nanodollars: u64,
}

impl Cost {
    /// The input and output tokens.
    pub fn usage(self) -> Usage {
        Usage { input_tokens: self.input_tokens, output_tokens: self.output_tokens }
    }

    /// Sets the price of all its tokens. A negative number, infinity or NaN is no price.
    #[must_use]
    pub fn with_dollars(self, dollars: f64) -> Self {
        if !dollars.is_finite() || dollars < 0.0 {
            return self;
        }
        Self { priced_tokens: self.usage().total(), nanodollars: (dollars * NANOS).round() as u64, ..self }
    }

    /// The price in US dollars, or nothing if some of the tokens have none.
    pub fn dollars(self) -> Option<f64> {
        (self.priced_tokens >= self.usage().total()).then(|| self.known_dollars())
    }

    /// The price of those tokens that have one.
    pub fn known_dollars(self) -> f64 {
        self.nanodollars as f64 / NANOS
    }

    /// One of `shares` equal parts. The parts add up to the whole.
    #[cfg(feature = "tokio")]
    pub(super) fn share(self, share: u64, shares: u64) -> Self {
        let mut part = self.zip(self, |count, _| count / shares + u64::from(share < count % shares));
        if self.dollars().is_some() {
            part.priced_tokens = part.usage().total();
        }
        part
    }

    /// What has been added to `earlier`.
    #[cfg(feature = "journal")]
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            cache_read_tokens: join(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: join(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: join(self.reasoning_tokens, other.reasoning_tokens),
            priced_tokens: join(self.priced_tokens, other.priced_tokens),
            nanodollars: join(self.nanodollars, other.nanodollars),
        }
    }
}

impl From<Usage> for Cost {
    fn from(Usage { input_tokens, output_tokens }: Usage) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        self.zip(more, u64::saturating_add)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl Sum for Cost {
    fn sum<Parts: Iterator<Item = Self>>(parts: Parts) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
