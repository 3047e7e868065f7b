//! Reads a collector's response, as the OTLP/HTTP specification defines it.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

/// A wrong date from the collector must not stop the export until the next restart.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// The request must not be sent again. `message` may also be a warning, with nothing rejected.
    Done {
        rejected: u64,
        message: String,
    },
    Retry {
        after: Option<Duration>,
        why: String,
    },
}

/// `google.rpc.Status`, the body of a failure.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Outcome {
    /// Shortens the collector's text, and removes the values of `sent`, which may be credentials.
    pub fn masked(mut self, sent: &HeaderMap) -> Self {
        let (Self::Done { message: text, .. } | Self::Retry { why: text, .. }) = &mut self;
        let values = sent.values().filter_map(|value| value.to_str().ok());
        // The last word of a value is the part after a scheme such as `Bearer`.
        for word in values.filter_map(|value| value.split_whitespace().next_back()) {
            *text = text.replace(word, "[secret]");
        }
        *text = format!("{text:.300}");
        self
    }

    pub fn of(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        if status.is_success() {
            // The response for traces has the same encoding.
            let response = ExportLogsServiceResponse::decode(body).unwrap_or_default();
            let partial = response.partial_success.unwrap_or_default();
            return Self::Done {
                rejected: partial.rejected_log_records.try_into().unwrap_or(0),
                message: partial.error_message,
            };
        }
        let why = match Status::decode(body).unwrap_or_default().message {
            message if message.is_empty() => format!("it answered {status}"),
            message => format!("it answered {status}: {message}"),
        };
        match status.as_u16() {
            429 | 502..=504 => Self::Retry { after: retry_after(headers), why },
            _ => Self::Done { rejected: u64::MAX, message: why },
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        (OffsetDateTime::parse(text, &Rfc2822).ok()? - OffsetDateTime::now_utc()).try_into().ok()
    };
    let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::trace::v1::{
        ExportTracePartialSuccess, ExportTraceServiceResponse,
    };

    use super::*;

    #[test]
    fn only_four_statuses_are_retried() {
        let is_retried = |status: &u16| {
            matches!(
                Outcome::of((*status).try_into().unwrap(), &HeaderMap::new(), b""),
                Outcome::Retry { .. }
            )
        };
        assert_eq!((200..600).filter(is_retried).collect::<Vec<_>>(), [429, 502, 503, 504]);
    }

    #[test]
    fn a_credential_that_the_collector_repeats_is_masked() {
        let sent = HeaderMap::from_iter([(
            http::header::AUTHORIZATION,
            "Bearer abc123".try_into().unwrap(),
        )]);
        let body = Status { message: "bad key abc123".into() }.encode_to_vec();
        let message = "it answered 401 Unauthorized: bad key [secret]".to_owned();
        assert_eq!(
            Outcome::of(StatusCode::UNAUTHORIZED, &HeaderMap::new(), &body).masked(&sent),
            Outcome::Done { rejected: u64::MAX, message }
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (text, seconds) in [
            ("120", Some(120)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(3600)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.try_into().unwrap())]);
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{text}");
        }
    }

    #[test]
    fn a_partial_success_has_its_count_and_message() {
        let partial =
            ExportTracePartialSuccess { rejected_spans: 2, error_message: "too old".into() };
        let body = ExportTraceServiceResponse { partial_success: Some(partial) }.encode_to_vec();
        assert_eq!(
            Outcome::of(StatusCode::OK, &HeaderMap::new(), &body),
            Outcome::Done { rejected: 2, message: "too old".into() }
        );
    }
}
