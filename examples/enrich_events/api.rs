//! One call to the service. Waiting, trying again and remembering are the graph's work.

use reflow_core::prelude::*;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use serde::{Deserialize, Serialize};

use crate::event::{Enriched, Event};
use crate::stop::Stop;

const MAX_REPLY_BYTES: usize = 1 << 20;
/// The statuses that speak of the event, and not of the URL, the caller's rights or the service's health.
const REJECTIONS: [u16; 5] = [400, 409, 410, 413, 422];

pub struct Api {
    pub url: Url,
    client: Client,
    stop: Stop,
}

/// The service's last word on an event. A rejection is a value, so that it is cached and not posted again.
#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Accepted(Enriched),
    Rejected(String),
}

impl Verdict {
    pub fn accepted(self) -> Result<Enriched> {
        match self {
            Self::Accepted(enriched) => Ok(enriched),
            Self::Rejected(why) => Err(Error::permanent(why)),
        }
    }
}

impl Api {
    pub fn new(url: Url, stop: Stop) -> anyhow::Result<Self> {
        anyhow::ensure!(matches!(url.scheme(), "http" | "https"), "the API's URL must start with http:// or https://");
        // Most redirects would turn the post into a GET, without its event.
        let client = Client::builder().redirect(redirect::Policy::none());
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        Ok(Self { url, client: if is_local { client.no_proxy() } else { client }.build()?, stop })
    }
}

impl Tool<Event, Verdict> for Api {
    async fn call(&self, event: Event, _: &mut Context) -> Result<Verdict> {
        let _in_flight = self.stop.admit().await;
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(event.line);
        let reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = reply.status();
        let wait = reply.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()).map(String::from);
        let rejected = |why| Ok(Verdict::Rejected(format!("event {}: {why}", event.id)));
        let error = match read(reply).await? {
            Some(text) if status.is_success() => return Ok(Verdict::Accepted(Enriched::new(event.id, &text)?)),
            None if status.is_success() => return rejected(format!("its reply is over {MAX_REPLY_BYTES} bytes")),
            text => Error::http(
                status.as_u16(),
                wait.as_deref(),
                String::from_iter(text.unwrap_or_default().chars().take(200)),
            ),
        };
        if error.is_permanent() && REJECTIONS.contains(&status.as_u16()) {
            rejected(error.to_string())
        } else {
            Err(error)
        }
    }
}

/// The reply's text, unless it is too long.
async fn read(mut reply: Response) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into()))
}
