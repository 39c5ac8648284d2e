//! Takes replies from servers that ignore `stream: true`, do not label their stream, or need it mended.
//!
//! rig's decoders read a whole reply as one frame, so only the framing has to change.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rig_core::http_client::{
    BoxedStream, Error, HeaderValue, HttpClientExt, LazyBody, MultipartForm, Request, Response, Result,
    StreamingResponse,
};
use rig_reqwest::reqwest::{self, header::CONTENT_TYPE};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    events::{Events, error_in},
    outgoing::Outgoing,
};
use crate::vendor::Protocol;

pub(super) const LONGEST_REPLY: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it is longer than 16 MiB")]
pub(super) struct TooLong;

/// An HTTP client whose streamed replies are framed as `protocol` says.
#[derive(Clone)]
pub(super) struct Reframing {
    pub protocol: Protocol,
    pub uses_responses: bool,
    pub outgoing: Arc<Outgoing>,
}

impl HttpClientExt for Reframing {
    fn send<T: Into<Bytes> + Send, U: From<Bytes> + Send + 'static>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        let sending = self.outgoing.send(request.map(Into::into));
        async {
            Ok(with_body(sending.await?, |response| -> LazyBody<U> {
                Box::pin(async { response.bytes().await.map(U::from).map_err(Error::instance) })
            }))
        }
    }

    fn send_multipart<U: From<Bytes> + Send + 'static>(
        &self,
        _: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        std::future::ready(Err(Error::instance(std::io::Error::other("no call sends a form"))))
    }

    async fn send_streaming<T: Into<Bytes> + Send>(&self, request: Request<T>) -> Result<StreamingResponse> {
        let response = self.outgoing.send(request.map(Into::into)).await?;
        let response = with_body(response, |response| -> BoxedStream {
            Box::pin(response.bytes_stream().map_err(Error::instance))
        });
        reframe(response, self.protocol, self.uses_responses).await
    }
}

fn with_body<Body>(mut response: reqwest::Response, body: impl FnOnce(reqwest::Response) -> Body) -> Response<Body> {
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let mut response = Response::new(body(response));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// A body that is neither a stream nor a reply stays as it came, for rig to refuse.
async fn reframe(response: StreamingResponse, protocol: Protocol, uses_responses: bool) -> Result<StreamingResponse> {
    let is_ollama = protocol == Protocol::Ollama;
    let label = if is_ollama { "application/x-ndjson" } else { "text/event-stream" };
    let is_labelled = |found: &HeaderValue| found.as_bytes().starts_with(label.as_bytes());
    let is_chat_completions = matches!(protocol, Protocol::OpenAi(_)) && !uses_responses;
    let mended = |body| if is_ollama { body } else { mend(body, Events::new(is_chat_completions)) };
    if response.status() != 200 {
        return Ok(response);
    }
    if response.headers().get(CONTENT_TYPE).is_some_and(is_labelled) {
        return Ok(response.map(mended));
    }
    let (mut parts, mut body) = response.into_parts();
    let mut read = Vec::new();
    let is_open = read_until(&mut body, &mut read, |read| text(read).contains(&b'\n')).await?;
    let mut rest = if is_open { body } else { Box::pin(stream::empty()) };

    let (is_stream, mut is_framed) = (begins_a_stream(text(&read), is_ollama), false);
    if !is_stream && text(&read).starts_with(b"{") {
        read_until(&mut rest, &mut read, |_| false).await?;
        rest = Box::pin(stream::empty());
        match serde_json::from_slice(text(&read)) {
            Ok(reply) => {
                if let Some(frame) = frame(reply, protocol) {
                    (read, is_framed) = (frame.into(), true);
                }
            }
            Err(error) if error.is_eof() => return Err(Error::StreamEnded),
            Err(_) => {}
        }
    }
    if is_stream || is_framed {
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static(label));
    }
    let body: BoxedStream = Box::pin(stream::iter([Ok(read.into())]).chain(rest));
    Ok(Response::from_parts(parts, if is_stream { mended(body) } else { body }))
}

fn mend(body: BoxedStream, mut events: Events) -> BoxedStream {
    let mut is_broken = false;
    Box::pin(body.map(Some).chain(stream::iter([None])).flat_map(move |chunk| {
        let (output, error) = match chunk {
            _ if is_broken => (String::new(), None),
            Some(Ok(bytes)) => events
                .push(&bytes)
                .map_or_else(|long| (String::new(), Some(Error::instance(long))), |output| (output, None)),
            // The last words before a reset may be the server's cause.
            Some(Err(error)) => (events.finish(), Some(error)),
            None => (events.finish(), None),
        };
        is_broken |= error.is_some();
        stream::iter((!output.is_empty()).then(|| Ok(output.into())).into_iter().chain(error.map(Err)))
    }))
}

/// Reads until a line's end makes it `enough`, and says whether the body may have more.
async fn read_until(body: &mut BoxedStream, read: &mut Vec<u8>, enough: fn(&[u8]) -> bool) -> Result<bool> {
    while let Some(chunk) = body.next().await.transpose()? {
        read.extend_from_slice(&chunk);
        if read.len() > LONGEST_REPLY {
            return Err(Error::instance(TooLong));
        }
        if chunk.contains(&b'\n') && enough(read) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gateways send blank lines while the model works.
fn text(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start()
}

fn begins_a_stream(text: &[u8], is_ollama: bool) -> bool {
    let line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    if is_ollama {
        return serde_json::from_slice::<IgnoredAny>(line).is_ok();
    }
    line.is_empty()
        || ["data:", "event:", "error:", "id:", "retry:", ":"].iter().any(|field| line.starts_with(field.as_bytes()))
}

/// A whole reply or error as a stream's only frame.
fn frame(mut reply: Value, protocol: Protocol) -> Option<String> {
    match protocol {
        Protocol::Ollama => return Some(format!("{reply}\n")),
        _ if let Some(error) = error_in(&reply, false) => reply = error,
        Protocol::OpenAi(_) if reply["choices"].is_array() || reply["output"].is_array() => {}
        // A whole reply has ended, even if it does not say why.
        Protocol::Gemini if let Some(Value::Object(candidate)) = reply.pointer_mut("/candidates/0") => {
            candidate.entry("finishReason").or_insert("STOP".into());
        }
        Protocol::Gemini if reply["promptFeedback"].is_object() => {}
        // rig goes by this tag, which mocks leave out.
        Protocol::Anthropic if reply["content"].is_array() => reply["type"] = "message".into(),
        _ => return None,
    }
    Some(format!("data: {reply}\n\n"))
}
