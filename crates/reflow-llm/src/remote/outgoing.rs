//! What every request needs and rig cannot be told: headers, a query, and fields of the body.

use bytes::Bytes;
use rig_core::http_client::{Error, Request, Result};
use rig_reqwest::reqwest::{Url, header::HeaderMap};
use serde_json::{Map, Value};

#[derive(Clone, Default)]
pub(super) struct Outgoing {
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    pub fields: Map<String, Value>,
}

impl Outgoing {
    pub fn apply(&self, request: Request<impl Into<Bytes>>) -> Result<Request<Bytes>> {
        let (mut parts, body) = request.into_parts();
        if parts.headers.get("x-api-key").is_some_and(|key| key.is_empty()) {
            parts.headers.remove("x-api-key");
        }
        for (name, value) in &self.headers {
            parts.headers.insert(name, value.clone());
        }
        // rig puts Gemini's key in the address, which errors and logs repeat. It is given an empty one.
        if !self.query.is_empty() || parts.uri.query().is_some_and(|query| query.ends_with("key=")) {
            let mut url = Url::parse(&parts.uri.to_string()).map_err(Error::instance)?;
            let mut pairs: Vec<_> = url.query_pairs().into_owned().collect();
            pairs.retain(|(name, _)| name != "key" && self.query.iter().all(|(own, _)| own != name));
            url.set_query(None);
            for (name, value) in pairs.iter().chain(&self.query) {
                url.query_pairs_mut().append_pair(name, value);
            }
            parts.uri = url.as_str().parse().map_err(Error::instance)?;
        }
        let mut body: Bytes = body.into();
        // Spliced in, since a body may be megabytes long. It always has fields, and never these.
        if let Some(rest) = body.strip_prefix(b"{").filter(|_| !self.fields.is_empty()) {
            let mut spliced = Value::from(self.fields.clone()).to_string().into_bytes();
            spliced.pop();
            body = [&spliced, &b","[..], rest].concat().into();
        }
        Ok(Request::from_parts(parts, body))
    }
}
