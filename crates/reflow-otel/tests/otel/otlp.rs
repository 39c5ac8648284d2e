//! Real OTLP over loopback. The set-up reads the environment, so it runs in a child process.

use std::future::pending;
use std::process::Output;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, status::StatusCode};
use prost::Message;
use reflow_core::prelude::*;
use reflow_otel::Otlp;
use tokio::net::TcpListener;

use crate::support::{failing, step};

const RUNS: &str = "REFLOW_OTEL_TEST_RUNS";

/// Runs the calling test again as a child, in which this function is the instrumented program.
async fn program(runs: usize, variables: &[(&str, &str)]) -> Output {
    if let Ok(runs) = std::env::var(RUNS) {
        let otlp = Otlp::from_env("fallback").unwrap();
        let graph = otlp.telemetry().observe(pipeline("graph", (step("good"), failing("bad").catch())));
        let runs = (0..runs.parse().unwrap()).map(|_| run(&graph, 1));
        println!("{} runs done", futures::future::try_join_all(runs).await.unwrap().len());
        drop(otlp);
        std::process::exit(0);
    }
    child(runs, variables).await
}

async fn child(runs: usize, variables: &[(&str, &str)]) -> Output {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.args([&test, "--exact", "--nocapture"]).env_clear().env(RUNS, runs.to_string());
    child.envs(variables.iter().copied()).kill_on_drop(true).output().await.unwrap()
}

fn assert_done(output: &Output, runs: usize) {
    let done = String::from_utf8_lossy(&output.stdout).contains(&format!("{runs} runs done"));
    assert!(done && output.status.success(), "{output:?}");
}

struct Collector {
    url: String,
    requests: Arc<Mutex<Vec<(Uri, HeaderMap, Bytes)>>>,
}

impl Collector {
    async fn start(answers: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = collector.requests.clone();
        let receive = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            requests.lock().unwrap().push((uri, headers, body));
            if !answers {
                pending::<()>().await;
            }
        };
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(receive)).await });
        collector
    }

    fn endpoint(&self) -> (&str, &str) {
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
    }

    fn decode<M: Message + Default>(&self, path: &str) -> Vec<M> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(uri, ..)| uri == path).map(|(.., body)| M::decode(&body[..]).unwrap()).collect()
    }

    fn traces(&self) -> Vec<ResourceSpans> {
        self.decode("/v1/traces").into_iter().flat_map(|sent: ExportTraceServiceRequest| sent.resource_spans).collect()
    }
}

#[tokio::test]
async fn spans_and_metrics_arrive_when_the_program_ends() {
    let collector = Collector::start(true).await;
    let variables = [collector.endpoint(), ("OTEL_SERVICE_NAME", "desk"), ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=k")];
    assert_done(&program(1, &variables).await, 1);

    let traces = collector.traces();
    assert!(format!("{:?}", traces[0].resource).contains("\"desk\""));
    let spans: Vec<_> = traces.iter().flat_map(|sent| &sent.scope_spans[0].spans).collect();
    let [good, bad, graph, whole] = spans[..] else { panic!("{spans:?}") };
    assert_eq!([&good.name, &bad.name, &graph.name, &whole.name], ["good", "bad", "graph", "run graph"]);
    assert_eq!([&good.parent_span_id, &graph.parent_span_id], [&graph.span_id, &whole.span_id]);
    assert_eq!(bad.status.as_ref().unwrap().code(), StatusCode::Error);

    let metrics: Vec<ExportMetricsServiceRequest> = collector.decode("/v1/metrics");
    let metrics = &metrics[0].resource_metrics[0].scope_metrics[0].metrics;
    assert!(metrics.iter().any(|metric| metric.name == "reflow.run.duration" && metric.unit == "s"));
    assert!(collector.requests.lock().unwrap().iter().all(|(_, headers, _)| headers["api-key"] == "k"));
}

#[tokio::test]
async fn a_stored_trace_that_is_longer_than_the_queue_arrives_whole() {
    if let Ok(runs) = std::env::var(RUNS) {
        let otlp = Otlp::from_env("fallback").unwrap();
        let output = run(&map(node(|n: u32| n), 1), vec![1; runs.parse().unwrap()]).await.unwrap();
        otlp.telemetry().export(output.trace(), []);
        return println!("{runs} runs done");
    }
    let collector = Collector::start(true).await;
    assert_done(&child(500, &[collector.endpoint(), ("OTEL_BSP_MAX_QUEUE_SIZE", "64")]).await, 500);
    assert_eq!(collector.traces().iter().map(|sent| sent.scope_spans[0].spans.len()).sum::<usize>(), 502);
}

#[tokio::test]
async fn signals_can_be_switched_off() {
    let collector = Collector::start(true).await;
    assert_done(&program(1, &[collector.endpoint(), ("OTEL_SDK_DISABLED", "TRUE")]).await, 1);
    assert!(collector.requests.lock().unwrap().is_empty());

    assert_done(&program(1, &[collector.endpoint(), ("OTEL_METRICS_EXPORTER", "none")]).await, 1);
    assert!(collector.decode::<ExportMetricsServiceRequest>("/v1/metrics").is_empty());
    assert!(format!("{:?}", collector.traces()[0].resource).contains("\"fallback\""));
}

#[tokio::test]
async fn a_protocol_that_cannot_be_honoured_is_named() {
    let collector = Collector::start(true).await;
    let output = program(1, &[collector.endpoint(), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]).await;
    assert!(String::from_utf8_lossy(&output.stderr).contains("OTEL_EXPORTER_OTLP_PROTOCOL is `grpc`"), "{output:?}");
}

#[tokio::test]
async fn a_collector_that_never_answers_stalls_no_run() {
    let collector = Collector::start(false).await;
    // A run that waited for the export, or for room in the queue, would wait a day.
    let variables =
        [collector.endpoint(), ("OTEL_EXPORTER_OTLP_TIMEOUT", "86400000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "8")];
    assert_done(&program(200, &variables).await, 200);
}

#[tokio::test]
async fn a_dead_collector_fails_no_run() {
    // Bound and not listening: the port is ours, and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    assert_done(&program(200, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await, 200);
}

#[tokio::test]
async fn a_collector_is_trusted_and_greeted_with_the_certificates_that_are_set() {
    use std::io::{Read, Write};

    let [own, client] = ["127.0.0.1", "client"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let mut clients = rustls::RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(clients.into(), crypto.clone()).build().unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(verifier);
    let config = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key).unwrap());

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let (sender, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let connection = rustls::ServerConnection::new(config).unwrap();
        let (mut stream, mut start) = (rustls::StreamOwned::new(connection, listener.accept().unwrap().0), [0; 15]);
        stream.read_exact(&mut start).unwrap();
        sender.send(start).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });

    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    };
    let variables: [(_, &str); 5] = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_METRICS_EXPORTER", "none"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &file("collector", own.cert.pem())),
        ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", &file("client", client.cert.pem())),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &file("key", client.signing_key.serialize_pem())),
    ];
    assert_done(&program(1, &variables).await, 1);
    assert_eq!(received.try_recv().as_ref(), Ok(b"POST /v1/traces"));

    let without_key = program(1, &variables[..4]).await;
    assert!(String::from_utf8_lossy(&without_key.stderr).contains("both its certificate and its key"));
}
