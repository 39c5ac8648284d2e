//! Sends rig's requests, with what rig cannot be told: headers, a query, and fields of the body.

use std::sync::OnceLock;

use bytes::Bytes;
use rig_core::http_client::{Error, Request, Result};
use rig_reqwest::reqwest::{Client, Response, Url, header::HeaderMap};

/// Bytes read of an error's body.
const LONGEST_ERROR: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Outgoing {
    client: Client,
    headers: HeaderMap,
    query: Vec<(String, String)>,
    /// As JSON, each with a comma after it.
    pub fields: String,
    /// The first address that rig asked for, and where that goes. It asks for the same one every time.
    address: OnceLock<(String, Url)>,
}

impl Outgoing {
    pub fn new(client: Client, headers: HeaderMap, query: Vec<(String, String)>) -> Self {
        Self { client, headers, query, fields: String::new(), address: OnceLock::new() }
    }

    /// Any status but a success is an error.
    pub fn send(&self, request: Request<Bytes>) -> impl Future<Output = Result<Response>> + Send + use<> {
        let (mut parts, mut body) = request.into_parts();
        if parts.headers.get("x-api-key").is_some_and(|key| key.is_empty()) {
            parts.headers.remove("x-api-key");
        }
        for (name, value) in &self.headers {
            parts.headers.insert(name, value.clone());
        }
        // Spliced in, since a body may be megabytes long. It always has fields, and never these.
        if let Some(rest) = body.strip_prefix(b"{").filter(|_| !self.fields.is_empty()) {
            body = [b"{", self.fields.as_bytes(), rest].concat().into();
        }
        let url = match self.address.get() {
            Some((known, url)) if parts.uri == **known => Ok(url.clone()),
            _ => self.url(parts.uri.to_string()),
        };
        let sending = url.map(|url| self.client.request(parts.method, url).headers(parts.headers).body(body).send());
        async {
            let response = sending?.await.map_err(Error::instance)?;
            if response.status().is_success() { Ok(response) } else { Err(Box::pin(refusal(response)).await) }
        }
    }

    fn url(&self, address: String) -> Result<Url> {
        let mut url = Url::parse(&address).map_err(Error::instance)?;
        let mut pairs: Vec<_> = url.query_pairs().into_owned().collect();
        // rig puts Gemini's key in the address, which errors and logs repeat. It is given an empty one.
        pairs.retain(|(name, _)| name != "key" && self.query.iter().all(|(own, _)| own != name));
        url.set_query(None);
        for (name, value) in pairs.iter().chain(&self.query) {
            url.query_pairs_mut().append_pair(name, value);
        }
        _ = self.address.set((address, url.clone()));
        Ok(url)
    }
}

async fn refusal(mut response: Response) -> Error {
    let mut body = Vec::new();
    while body.len() < LONGEST_ERROR
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let headers = std::mem::take(response.headers_mut());
    Error::non_success_with_details(response.status(), headers, String::from_utf8_lossy(&body).into_owned())
}
