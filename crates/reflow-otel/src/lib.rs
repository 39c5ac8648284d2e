#![doc = include_str!("../README.md")]

mod gen_ai;
mod live;
mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod propagation;
mod span;
mod stored;
mod telemetry;

#[cfg(feature = "otlp")]
pub use otlp::{Otlp, OtlpError};
pub use propagation::inject;
pub use telemetry::Telemetry;
