//! An entry of the history as spans and as a log record, by OpenTelemetry's conventions for HTTP.

use aws_lc_rs::digest::{SHA256, digest};
use outbound_history::{Entry, Kind, State};

use super::otlp::{self, AnyValue, KeyValue, LogRecord, Span, Status, number, text};
use super::word;

const KNOWN_METHODS: [&str; 10] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];

/// The same for an entry however often it is sent.
pub struct Ids {
    trace: [u8; 16],
    span: u64,
}

impl Ids {
    pub fn of(entry: &Entry) -> Self {
        let name = format!("{} {} {}", entry.container, entry.id, entry.opened.clock_ms);
        let hash = digest(&SHA256, name.as_bytes());
        let (trace, rest) = hash.as_ref().split_first_chunk().expect("it has 32 bytes");
        Self {
            trace: *trace,
            span: rest.first_chunk().map_or(1, |bytes| u64::from_be_bytes(*bytes)),
        }
    }

    /// Whether it is among this share of all.
    pub fn is_within(&self, percent: u8) -> bool {
        self.span % 100 < percent.into()
    }

    fn span(&self, child: u64) -> Vec<u8> {
        self.span.wrapping_add(child).to_be_bytes().into()
    }
}

/// That of the operation, and one for each handler's turn.
pub fn spans(entry: &Entry, ids: &Ids) -> Vec<Span> {
    let micros = entry.micros.and_then(|micros| micros.ended).unwrap_or_default();
    let end_nanos = nanos(entry);
    let whole = Span {
        trace_id: ids.trace.into(),
        span_id: ids.span(0),
        parent_span_id: Vec::new(),
        name: match http_method(entry) {
            Some("_OTHER") => "HTTP".to_owned(),
            Some(method) => method.to_owned(),
            None => word(entry.kind),
        },
        kind: if entry.host.is_some() && entry.kind != Kind::Inbound {
            otlp::CLIENT
        } else {
            otlp::INTERNAL
        },
        start_nanos: end_nanos.saturating_sub(micros * 1000),
        end_nanos,
        attributes: attributes(entry),
        status: error_type(entry).map(|_| Status { code: otlp::ERROR }),
    };
    // Only their lengths are known. One that waits for the response holds those after it.
    let mut start_nanos = whole.start_nanos;
    let turns = entry.handlers.iter().zip(1..).filter_map(|(turn, child)| {
        let length = turn.micros? * 1000;
        let start = start_nanos.min(end_nanos.saturating_sub(length));
        start_nanos = start + length;
        let attributes = [
            text("outbound.handler.version", Some(&turn.version)),
            text("outbound.rule", turn.rule.as_ref()),
            text("outbound.observed", turn.observed.as_ref()),
        ];
        Some(Span {
            trace_id: ids.trace.into(),
            span_id: ids.span(child),
            parent_span_id: ids.span(0),
            name: format!("handler {}", turn.handler),
            kind: otlp::INTERNAL,
            start_nanos: start,
            end_nanos: start + length,
            attributes: attributes.into_iter().flatten().collect(),
            status: None,
        })
    });
    let turns: Vec<_> = turns.collect();
    [vec![whole], turns].concat()
}

/// `ids` are those of its span, if it has one.
pub fn record(entry: &Entry, ids: Option<&Ids>) -> LogRecord {
    let is_notable = entry.state == State::Denied || entry.kind == Kind::Gap;
    let (severity, severity_text) = if is_notable { otlp::WARN } else { otlp::INFO };
    let (kind, state) = (word(entry.kind), word(entry.state));
    let subject = url(entry).or(entry.action.clone()).or(entry.host.clone());
    let words =
        [Some(&kind), entry.method.as_ref(), subject.as_ref(), Some(&state), entry.code.as_ref()];
    let sentence = words.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ");
    LogRecord {
        nanos: nanos(entry),
        severity,
        severity_text: severity_text.to_owned(),
        body: AnyValue::text(entry.change.as_ref().unwrap_or(&sentence)),
        attributes: attributes(entry),
        trace_id: ids.map(|ids| ids.trace.into()).unwrap_or_default(),
        span_id: ids.map(|ids| ids.span(0)).unwrap_or_default(),
        event_name: format!(
            "outbound.{}",
            if entry.kind.is_operation() { "decision" } else { &kind }
        ),
    }
}

fn attributes(entry: &Entry) -> Vec<KeyValue> {
    let method = http_method(entry);
    let handlers: Vec<_> = entry.handlers.iter().map(|turn| &*turn.handler).collect();
    let all = [
        text("http.request.method", method),
        text(
            "http.request.method_original",
            entry.method.as_ref().filter(|_| method == Some("_OTHER")),
        ),
        text("url.full", url(entry)),
        text("server.address", entry.host.as_ref()),
        number("server.port", entry.port),
        number("http.request.body.size", entry.bytes.filter(|_| method.is_some())),
        number("http.response.status_code", entry.status.filter(|_| method.is_some())),
        text("error.type", error_type(entry)),
        text("container.id", Some(&entry.container)),
        text("outbound.id", Some(&entry.id)),
        text("outbound.kind", Some(word(entry.kind))),
        text("outbound.state", Some(word(entry.state))),
        text("outbound.decision", entry.decision.map(word)),
        text("outbound.code", entry.code.as_ref()),
        number("outbound.policy", Some(entry.policy)),
        text("outbound.handlers", Some(handlers.join(" ")).filter(|all| !all.is_empty())),
        text("outbound.action", entry.action.as_ref()),
        text("outbound.resource", entry.action.as_ref().and(entry.path.as_ref())),
        text("outbound.approval", entry.approval.as_ref()),
        text("outbound.source", entry.source.as_ref()),
    ];
    all.into_iter().flatten().collect()
}

fn http_method(entry: &Entry) -> Option<&str> {
    let is_http = matches!(entry.kind, Kind::Request | Kind::WebSocket | Kind::Fetch);
    let method = entry.method.as_deref().filter(|_| is_http)?;
    Some(if KNOWN_METHODS.contains(&method) { method } else { "_OTHER" })
}

/// Without its query, which the history does not have.
fn url(entry: &Entry) -> Option<String> {
    let (scheme, destination) = (entry.scheme.as_ref()?, entry.destination()?.to_string());
    let authority = destination.strip_suffix(if scheme == "https" { ":443" } else { ":80" });
    http_method(entry)?;
    Some(format!("{scheme}://{}{}", authority.unwrap_or(&destination), entry.path.as_ref()?))
}

fn error_type(entry: &Entry) -> Option<String> {
    let has_failed = entry.kind.is_operation() && entry.state != State::Succeeded;
    has_failed.then(|| {
        entry
            .code
            .clone()
            .or(entry.status.map(|status| status.to_string()))
            .unwrap_or("_OTHER".into())
    })
}

fn nanos(entry: &Entry) -> u64 {
    entry.time.unix_timestamp_nanos().try_into().unwrap_or_default()
}
