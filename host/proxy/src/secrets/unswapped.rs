//! Notices a placeholder that is sent unchanged to its secret's own host, and says how to have it replaced.

use std::pin::Pin;
use std::task::{Context, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use outbound_budget::{Memory, Reservation};
use outbound_message::{Body, BodyError, PolledFrame, Prefix, Request};

use super::body_fields::{BodyFormat, MAX_SEARCHED};
use super::request_parts::query_pairs;
use super::swap::Swap;

/// A longer name or prefix is not suggested.
const MAX_PLACE: usize = 128;

/// Describes where the head of `request` has the placeholder. Call this before any swap, so that it cannot quote a value.
pub(super) fn in_head(swap: &Swap, request: &Request) -> Option<String> {
    let spec = &swap.secret.spec;
    let path = request.target.path();
    let prefixes = swap.placeholder.find(path.as_bytes());
    let mut prefixes = prefixes.iter().map(|at| &path[..at.start]);
    if let Some(prefix) =
        prefixes.find(|prefix| !spec.path_prefixes.iter().any(|own| own == prefix))
    {
        return Some(advice(swap, "the path", ("pathPrefixes", &spec.path_prefixes), prefix));
    }
    let mut keys = query_pairs(request)
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, value)| !swap.placeholder.find(value.as_bytes()).is_empty())
        .map(|(key, _)| percent_encoding::percent_decode_str(key).decode_utf8_lossy());
    if let Some(key) = keys.find(|key| !spec.query_keys.iter().any(|own| own == key)) {
        return Some(advice(swap, "the query", ("queryKeys", &spec.query_keys), &key));
    }
    let (header, _) = request
        .headers
        .iter()
        .find(|(name, value)| !swap.secret.headers.contains(name) && swap.is_in_header(value))?;
    Some(advice(swap, "a header", ("headers", &spec.headers), header.as_str()))
}

/// Calls `report` for each of `swaps` whose placeholder passes at the start of the body. The body is not delayed.
pub(super) fn watch_body(
    request: &mut Request,
    swaps: Vec<Swap>,
    report: impl Fn(String) + Send + Unpin + 'static,
) {
    if swaps.is_empty() || request.body.is_end_stream() {
        return;
    }
    request.body = Body::stream(WatchedBody {
        body: std::mem::take(&mut request.body),
        format: BodyFormat::of(&request.headers),
        start: Vec::new(),
        memory: Memory::current().buffer(),
        swaps,
        report,
    });
}

fn in_body(swap: &Swap, format: Option<&BodyFormat>, start: &Prefix) -> Option<String> {
    swap.placeholder.find(&start.bytes).first()?;
    let fields = format.map(|format| format.fields(start)).unwrap_or_default();
    let is_placeholder =
        |value: &std::ops::Range<_>| swap.placeholder.is_all_of(&start.bytes[value.clone()]);
    Some(match fields.iter().find(|field| is_placeholder(&field.value)) {
        Some(field) => {
            advice(swap, "the body", ("bodyFields", &swap.secret.spec.body_fields), &field.name)
        }
        None => no_advice(swap, "the body"),
    })
}

fn advice(swap: &Swap, part: &str, (setting, listed): (&str, &[String]), place: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\`".contains(&byte);
    if !(1..=MAX_PLACE).contains(&place.len())
        || !place.bytes().all(is_plain)
        || !swap.placeholder.find(place.as_bytes()).is_empty()
    {
        return no_advice(swap, part);
    }
    let name = &swap.name;
    let list: Vec<_> = listed.iter().map(String::as_str).chain([place]).collect();
    format!(
        "the placeholder of {name} was in {part}; if this host expects the secret there and does not store or show it, set `{setting} = {list:?}` beside its source and `hosts` in [secrets.{name}]"
    )
}

fn no_advice(swap: &Swap, part: &str) -> String {
    format!(
        "the placeholder of {} was in {part}, in a place where it cannot be replaced",
        swap.name
    )
}

struct WatchedBody<F> {
    body: Body,
    format: Option<BodyFormat>,
    start: Vec<u8>,
    memory: Reservation,
    /// Emptied by the search.
    swaps: Vec<Swap>,
    report: F,
}

impl<F: Fn(String)> WatchedBody<F> {
    fn observe(&mut self, chunk: &[u8]) {
        let kept = &chunk[..chunk.len().min(MAX_SEARCHED - self.start.len())];
        let has_room = self.memory.try_resize(self.start.len() + kept.len()).is_ok();
        self.start.extend_from_slice(kept);
        let has_ended = self.body.is_end_stream() || self.body.size_hint().exact() == Some(0);
        let is_cut = kept.len() < chunk.len();
        if has_ended || is_cut || !has_room {
            let start =
                Prefix { bytes: std::mem::take(&mut self.start), complete: has_ended && !is_cut };
            let swaps = self.swaps.drain(..);
            swaps
                .filter_map(|swap| in_body(&swap, self.format.as_ref(), &start))
                .for_each(&self.report);
            self.memory.shrink_to(0);
        }
    }
}

impl<F: Fn(String) + Unpin> http_body::Body for WatchedBody<F> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if !self.swaps.is_empty() {
            let chunk = frame.iter().flatten().find_map(Frame::data_ref);
            self.observe(chunk.map_or(&[], |chunk| chunk));
        }
        frame.into()
    }

    outbound_message::delegate_size_hint!(body);
}
