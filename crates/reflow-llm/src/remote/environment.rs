//! The variables that providers' own SDKs read.

use rig_reqwest::reqwest::{Url, header::HeaderMap};

use super::spec::{Spec, SpecError, endpoint, header_value};
use crate::vendor::{Protocol, Vendor};

pub(super) fn api_base_from_env(vendor: &Vendor) -> Option<Result<Url, SpecError>> {
    let (name, host) = variable(vendor.api_base_variable?)?;
    Some(endpoint(name, &vendor.api_base_at(host.trim_matches(['"', '\'']))))
}

/// The key for rig to send, which may be empty, and the headers that it does not send.
pub(super) fn credentials(spec: &Spec) -> Result<(String, HeaderMap), SpecError> {
    let vendor = spec.vendor;
    let given = spec.api_key.as_ref().map(|key| ("api_key", key.trim().to_owned()));
    let token = vendor.token_variable().filter(|_| given.is_none()).and_then(variable);
    let (name, key) = given.or_else(|| vendor.key_variables().find_map(variable)).unwrap_or_default();
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(SpecError::Invalid { name: name.into(), expected: "ASCII with no spaces" });
    }
    let has_own_endpoint = spec.api_base.is_some() || api_base_from_env(vendor).is_some();
    let needs_one = vendor.name == "azure" || (!has_own_endpoint && vendor.protocol != Protocol::Ollama);
    if needs_one && key.is_empty() && token.is_none() && spec.headers.is_empty() {
        return Err(SpecError::MissingKey { provider: vendor.name, variable: vendor.key_variable });
    }

    let of_openai = |name| variable(name).filter(|_| vendor.name == "openai");
    let mut headers = HeaderMap::new();
    for (header, found) in [
        ("authorization", token.map(|(name, token)| (name, format!("Bearer {token}")))),
        ("x-goog-api-key", (vendor.protocol == Protocol::Gemini && !key.is_empty()).then(|| (name, key.clone()))),
        ("openai-organization", of_openai("OPENAI_ORG_ID")),
        ("openai-project", of_openai("OPENAI_PROJECT_ID")),
    ] {
        if let Some((name, value)) = found {
            headers.insert(header, header_value(name, &value)?);
        }
    }
    headers.extend(spec.headers.clone());
    Ok((key, headers))
}

fn variable(name: &'static str) -> Option<(&'static str, String)> {
    let value = std::env::var(name).ok()?;
    Some((name, value.trim().to_owned())).filter(|(_, value)| !value.is_empty())
}
