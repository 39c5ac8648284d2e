//! Sorts providers' errors into classes, by the codes that each one documents.

use std::time::{Duration, SystemTime};

use rig_core::{ProviderError, ProviderResponseError, http_client};
use rig_reqwest::reqwest::{self, header::HeaderMap};
use serde_json::Value;

use super::reframe::TooLong;
use crate::ErrorClass;

/// The code of a fault that we find in a stream ourselves.
pub(super) const MALFORMED: &str = "malformed_stream";

pub(super) struct Fault {
    pub class: ErrorClass,
    pub detail: String,
    pub wait: Option<Duration>,
    pub should_retry: Option<bool>,
    pub is_overload: bool,
}

/// `began` says whether any of the reply had arrived.
pub(super) fn classify(error: &ProviderError, began: bool) -> Fault {
    if let Some(response) = error.provider_response() {
        return answered(response);
    }
    let (class, detail) = match error {
        ProviderError::Http(error) => transport(error, began),
        ProviderError::Truncated => (ErrorClass::Truncated, "the stream ended before its final event".into()),
        // Half a line of Ollama's, which is read as a frame when the stream ends.
        ProviderError::Json(error) if error.is_eof() => (ErrorClass::Truncated, error.to_string()),
        ProviderError::Json(error) => (ErrorClass::Malformed, error.to_string()),
        ProviderError::Response(detail) => (ErrorClass::Malformed, detail.clone()),
        ProviderError::Provider(detail) => (ErrorClass::Unavailable, detail.clone()),
        error => (ErrorClass::BadRequest, error.to_string()),
    };
    Fault { class, detail, wait: None, should_retry: None, is_overload: false }
}

fn transport(error: &http_client::Error, began: bool) -> (ErrorClass, String) {
    match error {
        http_client::Error::Instance(cause) => {
            let class = match cause.downcast_ref::<reqwest::Error>() {
                Some(error) if error.is_timeout() => ErrorClass::TimedOut,
                Some(error) if began || error.is_body() || error.is_decode() => ErrorClass::Truncated,
                None if cause.is::<TooLong>() => ErrorClass::TokenCap,
                _ => ErrorClass::Connection,
            };
            (class, describe(cause.as_ref()))
        }
        http_client::Error::StreamEnded => (ErrorClass::Truncated, error.to_string()),
        http_client::Error::InvalidContentType(found) => {
            (ErrorClass::BadRequest, format!("expected an event stream but got {found:?}; check `api_base`"))
        }
        error => (ErrorClass::BadRequest, error.to_string()),
    }
}

/// An error status, or an error frame inside a stream that began with 200.
fn answered(response: &ProviderResponseError) -> Fault {
    let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
    let error = &body["error"];
    let message = error["message"].as_str().or(error.as_str()).unwrap_or(&response.body);
    let status = response.status.filter(|status| !status.is_success()).map(|status| status.as_u16());
    // Gateways put the status of a failure in mid-stream in `code`.
    let framed = (error["code"].as_u64().or(error["status_code"].as_u64())).and_then(|code| u16::try_from(code).ok());
    let codes = [&error["details"]["error_code"], &error["code"], &error["type"]];
    let named = codes.iter().find_map(|code| by_code(code.as_str()?));
    let named = named.or(response.refusal.then_some(ErrorClass::ContentFilter));
    let wait = response.headers.as_ref().and_then(wait).or_else(|| retry_delay(error));
    let advice =
        response.headers.as_ref().filter(|_| status.is_some()).and_then(|headers| headers.get("x-should-retry"));
    let should_retry = advice.and_then(|advice| advice.to_str().ok()?.parse().ok());

    let class = match (named, status.or(framed).and_then(by_status)) {
        // OpenRouter's 402 names a wait when only the calls under way hold the credit.
        (None, Some(ErrorClass::Quota)) if wait.is_some() => ErrorClass::RateLimited,
        (
            Some(
                class @ (ErrorClass::Quota
                | ErrorClass::ContextTooLong
                | ErrorClass::ContentFilter
                | ErrorClass::Malformed),
            ),
            _,
        ) => class,
        (_, Some(class)) | (Some(class), None) => class,
        // Ollama's frames have only a message, and come when the model's runner fails.
        (None, None) => ErrorClass::Unavailable,
    };
    let class = by_words(message, class);

    let mut detail = status.map_or_else(|| message.to_owned(), |status| format!("HTTP {status}: {message}"));
    if let Some(id) = &response.provider_request_id {
        detail = format!("{detail} [request {id}]");
    }
    // A plain 500 may be this request's doing, and slowing down would not help.
    let is_busy = matches!(status.or(framed), Some(503 | 529))
        || codes.iter().any(|code| code.as_str().is_some_and(|code| code.contains("overloaded")));
    let is_overload = class == ErrorClass::RateLimited || (class == ErrorClass::Unavailable && is_busy);
    Fault { class, detail, wait, should_retry, is_overload }
}

fn by_status(status: u16) -> Option<ErrorClass> {
    Some(match status {
        401 | 403 => ErrorClass::Auth,
        402 => ErrorClass::Quota,
        408 | 504 => ErrorClass::TimedOut,
        413 => ErrorClass::ContextTooLong,
        429 => ErrorClass::RateLimited,
        // OpenAI and Anthropic answer 409 when a lock timed out.
        409 | 425 | 500..=599 => ErrorClass::Unavailable,
        300..=499 => ErrorClass::BadRequest,
        _ => return None,
    })
}

fn by_code(code: &str) -> Option<ErrorClass> {
    Some(match code {
        "authentication_error" | "permission_error" | "invalid_api_key" => ErrorClass::Auth,
        // All but the first come with status 429, though waiting does not help.
        "billing_error"
        | "enforced_spend_limit_reached"
        | "insufficient_quota"
        | "credit_balance_exhausted"
        | "organization_spend_limit_exceeded"
        | "organization_usage_limit_exceeded"
        | "project_spend_limit_exceeded" => ErrorClass::Quota,
        "context_length_exceeded" | "request_too_large" => ErrorClass::ContextTooLong,
        "content_filter" | "content_policy_violation" => ErrorClass::ContentFilter,
        "rate_limit_error" | "rate_limit_exceeded" | "slow_down" => ErrorClass::RateLimited,
        // Groq's 400s for what the model wrote, which the next attempt may get right.
        "tool_use_failed" | "json_validate_failed" | MALFORMED => ErrorClass::Malformed,
        "timeout_error" => ErrorClass::TimedOut,
        "overloaded_error" | "api_error" | "server_error" => ErrorClass::Unavailable,
        "invalid_request_error" | "not_found_error" | "model_not_found" => ErrorClass::BadRequest,
        _ => return None,
    })
}

/// Corrects a class by what providers say only in words.
fn by_words(message: &str, class: ErrorClass) -> ErrorClass {
    // Anthropic, Ollama, vLLM, llama.cpp and Gemini.
    const LENGTH: [&str; 5] = [
        "prompt is too long",
        "exceeds the context length",
        "maximum context length",
        "exceeds the available context",
        "exceeds the maximum number of tokens",
    ];
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match class {
        // OpenAI: this one request has more tokens than a whole minute allows.
        ErrorClass::RateLimited if says(&["Request too large for"]) => ErrorClass::ContextTooLong,
        ErrorClass::RateLimited => class,
        ErrorClass::BadRequest if says(&["credit balance is too low", "API usage limits"]) => ErrorClass::Quota,
        ErrorClass::BadRequest if says(&["API key not valid", "API key expired"]) => ErrorClass::Auth,
        _ if says(&LENGTH) => ErrorClass::ContextTooLong,
        _ => class,
    }
}

fn wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |name, scale: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * scale).ok();
    seconds("retry-after-ms", 0.001)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(|| httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok())
}

/// Gemini names its wait in the body, as `"37s"`.
fn retry_delay(error: &Value) -> Option<Duration> {
    let delay = error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}

/// An error with all its sources: reqwest names the real cause only at the bottom.
pub(super) fn describe(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
