//! The variables for certificates, which the Rust exporter does not read.

use std::{env, fs, thread, time::Duration};

use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, WithHttpConfig};
use reqwest::{Certificate, Identity, blocking::Client};

use super::OtlpError;

/// Gives an exporter a client of its own, if a certificate is set for its signal.
pub(super) fn with_tls<Exporter: WithHttpConfig>(exporter: Exporter, signal: &str) -> Result<Exporter, OtlpError> {
    let [roots, certificate, key] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|name| file(signal, name));
    let (roots, certificate, key) = (roots?, certificate?, key?);
    if roots.is_none() && certificate.is_none() && key.is_none() {
        return Ok(exporter);
    }
    let timeout = variable(signal, "TIMEOUT").and_then(|(_, millis)| millis.parse().ok()).map(Duration::from_millis);
    let mut client = Client::builder().timeout(timeout.unwrap_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT));
    if let Some((name, pem)) = roots {
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        client = client.tls_certs_only(roots.ok_or_else(|| OtlpError(format!("{name} holds no PEM certificate")))?);
    }
    match (certificate, key) {
        (Some((name, certificate)), Some((key_name, key))) => {
            let identity = Identity::from_pem(&[certificate, key].join(&b'\n'));
            let invalid = |_| OtlpError(format!("{name} and {key_name} are not a PEM certificate and key"));
            client = client.identity(identity.map_err(invalid)?);
        }
        (Some((name, _)), None) | (None, Some((name, _))) => {
            return Err(OtlpError(format!("{name} is set alone; a client needs both its certificate and its key")));
        }
        (None, None) => {}
    }
    // A blocking client cannot be built on an async thread.
    let client = thread::spawn(|| client.build()).join().map_err(|_| OtlpError::new("the HTTP client panicked"))?;
    Ok(exporter
        .with_http_client(client.map_err(|error| OtlpError(format!("the certificates cannot be used: {error:?}")))?))
}

/// The variable's name, and the bytes of the file that it names.
fn file(signal: &str, name: &str) -> Result<Option<(String, Vec<u8>)>, OtlpError> {
    let Some((name, path)) = variable(signal, name) else { return Ok(None) };
    let bytes = fs::read(path).map_err(|error| OtlpError(format!("the file of {name} cannot be read: {error}")))?;
    Ok(Some((name, bytes)))
}

fn variable(signal: &str, name: &str) -> Option<(String, String)> {
    let names = [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
    names.into_iter().find_map(|name| env::var(&name).ok().filter(|value| !value.is_empty()).map(|value| (name, value)))
}
