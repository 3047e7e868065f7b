//! 1xx responses, which go from the origin to the client without passing through handlers.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Sleep;

use crate::{Body, BodyError, PolledFrame, framing};

/// How many interim responses are queued for a slow client. Further ones are dropped.
const CAPACITY: usize = 16;

pub type Interim = (StatusCode, HeaderMap);

/// The interim responses of one request.
#[derive(Clone, Default)]
pub struct Interims(Arc<Mutex<State>>);

type HeaderFilter = Box<dyn Fn(&mut HeaderMap) + Send>;

#[derive(Default)]
struct State {
    waiting: VecDeque<Interim>,
    reader: Option<Waker>,
    header_filter: Option<HeaderFilter>,
    /// Whether the client is waiting for `100 Continue` before it sends its body.
    awaits_continue: bool,
    /// How long to wait for the origin's `100 Continue` before the server sends its own.
    continue_timeout: Duration,
}

impl Interims {
    pub fn send(&self, status: StatusCode, mut headers: HeaderMap) {
        let state = &mut *self.0.lock();
        if state.waiting.len() < CAPACITY && framing::strip_connection_headers(&mut headers).is_ok()
        {
            headers.remove(http::header::CONTENT_LENGTH);
            state.header_filter.iter().for_each(|filter| filter(&mut headers));
            state.awaits_continue &= status != StatusCode::CONTINUE;
            state.waiting.push_back((status, headers));
            state.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Polls `answering`, stores its output in `answer`, and returns each interim response that
    /// comes before that output.
    pub fn poll_before<F: Future>(
        &self,
        answering: Pin<&mut F>,
        answer: &mut Option<F::Output>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Interim>> {
        if answer.is_none()
            && let Poll::Ready(output) = answering.poll(cx)
        {
            *answer = Some(output);
        }
        let mut state = self.0.lock();
        if state.waiting.is_empty() && answer.is_none() {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(state.waiting.pop_front())
    }

    /// Applies `filter` to the headers of every later interim response.
    pub fn set_header_filter(&self, filter: impl Fn(&mut HeaderMap) + Send + 'static) {
        self.0.lock().header_filter = Some(Box::new(filter));
    }

    /// Wraps the body of a request with `expect: 100-continue`. Reading the body sends `100
    /// Continue` to the client, after any delay set by [`defer_continue`](Self::defer_continue).
    pub fn expect_continue(&self, body: Body) -> Body {
        self.0.lock().awaits_continue = true;
        Body::stream(ExpectContinueBody { body, interims: Some(self.clone()), timer: None })
    }

    pub fn defer_continue(&self, continue_timeout: Duration) {
        self.0.lock().continue_timeout = continue_timeout;
    }

    /// Whether the client has neither been sent `100 Continue` nor started to send its body.
    pub fn awaits_continue(&self) -> bool {
        self.0.lock().awaits_continue
    }
}

struct ExpectContinueBody {
    body: Body,
    /// `None` once `100 Continue` is no longer needed.
    interims: Option<Interims>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for ExpectContinueBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let Some(interims) = self.interims.take().filter(Interims::awaits_continue) else {
            return polled;
        };
        let continue_timeout = interims.0.lock().continue_timeout;
        let timer =
            self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(continue_timeout)));
        if polled.is_ready() {
            interims.0.lock().awaits_continue = false;
        } else if continue_timeout.is_zero() || timer.as_mut().poll(cx).is_ready() {
            interims.send(StatusCode::CONTINUE, HeaderMap::new());
        } else {
            self.interims = Some(interims);
        }
        polled
    }

    crate::delegate_size_hint!(body);
}
