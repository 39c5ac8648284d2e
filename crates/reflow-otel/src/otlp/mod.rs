//! OTLP export in one line, set up by the standard `OTEL_*` variables.

mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use opentelemetry::{Key, trace::noop::NoopTracerProvider};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    metrics::SdkMeterProvider,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};

use crate::Telemetry;
use tls::with_tls;

/// A graph makes spans in bursts that overrun the SDK's default of 2,048.
const QUEUE_SIZE: usize = 32_768;

/// Sends spans and metrics to a collector over OTLP/HTTP, from background threads.
///
/// Keep it until the program ends: dropping it flushes, as [`Otlp::shutdown`] does.
#[derive(Debug)]
#[must_use = "dropping it ends the export"]
pub struct Otlp {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

/// Why OTLP export could not be set up or flushed.
#[derive(Debug, thiserror::Error)]
#[error("OTLP export: {0}")]
pub struct OtlpError(String);

impl OtlpError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl Otlp {
    /// Reads the `OTEL_*` variables. `service` is the service's name unless they give one.
    ///
    /// Fails on a setting that cannot be honoured. It does not contact the collector.
    pub fn from_env(service: &str) -> Result<Self, OtlpError> {
        let resource = resource(service);
        Ok(Self {
            traces: enabled("TRACES")?.then(|| traces(resource.clone())).transpose()?,
            metrics: enabled("METRICS")?.then(|| metrics(resource)).transpose()?,
        })
    }

    /// The [`Telemetry`] that reports to this collector.
    pub fn telemetry(&self) -> Telemetry {
        let telemetry = match &self.traces {
            Some(provider) => paced(provider.clone()),
            None => Telemetry::new(&NoopTracerProvider::new()),
        };
        match &self.metrics {
            Some(provider) => telemetry.metrics(provider),
            None => telemetry,
        }
    }

    /// Sends what is still queued, and stops. It blocks the thread for five seconds at most.
    ///
    /// `Ok` does not prove that the collector received everything.
    pub fn shutdown(mut self) -> Result<(), OtlpError> {
        self.stop()
    }

    fn stop(&mut self) -> Result<(), OtlpError> {
        let (traces, metrics) = (self.traces.take(), self.metrics.take());
        // Side by side, so that a slow collector costs one timeout and not two.
        let mut metrics_sent = Ok(());
        let traces_sent = thread::scope(|scope| {
            scope.spawn(|| metrics_sent = metrics.map_or(Ok(()), |provider| provider.shutdown()));
            traces.map_or(Ok(()), |provider| provider.shutdown())
        });
        let failed = |signal, cause| {
            OtlpError(format!("the collector did not take the {signal}; is it up, and does it accept them? ({cause})"))
        };
        traces_sent.map_err(|cause| failed("spans", cause))?;
        metrics_sent.map_err(|cause| failed("metrics", cause))
    }
}

impl Drop for Otlp {
    fn drop(&mut self) {
        // A caller who wants the outcome calls `shutdown`.
        let _ = self.stop();
    }
}

/// A stored trace becomes spans faster than any collector takes them, and a full queue drops them.
fn paced(provider: SdkTracerProvider) -> Telemetry {
    let queue = setting("OTEL_BSP_MAX_QUEUE_SIZE").and_then(|size| size.parse().ok()).unwrap_or(QUEUE_SIZE);
    let (burst, spans) = ((queue / 2).clamp(1, 2048), AtomicUsize::new(1));
    let mut telemetry = Telemetry::new(&provider);
    Arc::make_mut(&mut telemetry.0).pace = Some(Arc::new(move || {
        !spans.fetch_add(1, Ordering::Relaxed).is_multiple_of(burst) || provider.force_flush().is_ok()
    }));
    telemetry
}

fn traces(resource: Resource) -> Result<SdkTracerProvider, OtlpError> {
    let exporter = with_tls(SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary), "TRACES")?;
    let mut batch = BatchConfigBuilder::default();
    if setting("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batch = batch.with_max_queue_size(QUEUE_SIZE);
    }
    let processor =
        BatchSpanProcessor::builder(exporter.build().map_err(OtlpError::new)?).with_batch_config(batch.build()).build();
    Ok(SdkTracerProvider::builder().with_resource(resource).with_span_processor(processor).build())
}

fn metrics(resource: Resource) -> Result<SdkMeterProvider, OtlpError> {
    let exporter = with_tls(MetricExporter::builder().with_http().with_protocol(Protocol::HttpBinary), "METRICS")?;
    let exporter = exporter.build().map_err(OtlpError::new)?;
    Ok(SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).build())
}

fn resource(service: &str) -> Resource {
    let detected = Resource::builder().build();
    match detected.get(&Key::from_static_str("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => detected,
        _ => Resource::builder().with_service_name(service.to_owned()).build(),
    }
}

/// Whether a signal is to be sent. The Rust SDK leaves these variables to the application.
fn enabled(signal: &str) -> Result<bool, OtlpError> {
    if setting("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return Ok(false);
    }
    let exporter = format!("OTEL_{signal}_EXPORTER");
    match setting(&exporter).as_deref() {
        Some("none") => return Ok(false),
        Some("otlp") | None => {}
        Some(other) => return Err(OtlpError(format!("{exporter} is `{other}`; use `otlp` or `none`"))),
    }
    let protocol = [format!("OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"), "OTEL_EXPORTER_OTLP_PROTOCOL".into()]
        .into_iter()
        .find_map(|name| Some((setting(&name)?, name)));
    match protocol {
        Some((value, name)) if value != "http/protobuf" => {
            Err(OtlpError(format!("{name} is `{value}`; use `http/protobuf`, which collectors serve on port 4318")))
        }
        _ => Ok(true),
    }
}

fn setting(name: &str) -> Option<String> {
    let value = env::var(name).ok()?.trim().to_ascii_lowercase();
    (!value.is_empty()).then_some(value)
}
