//! 1xx responses, which go from the origin to the client round the handlers.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::time::Sleep;

use crate::{Body, BodyError, framing};

/// Those that wait for a slow client. More are dropped.
const CAPACITY: usize = 16;

pub type Interim = (StatusCode, HeaderMap);

/// The interim responses of one request.
#[derive(Clone, Default)]
pub struct Interims(Arc<Mutex<State>>);

type Cleaner = Box<dyn Fn(&mut HeaderMap) + Send>;

#[derive(Default)]
struct State {
    waiting: VecDeque<Interim>,
    reader: Option<Waker>,
    cleaner: Option<Cleaner>,
    /// Whether the client holds its body back for a 100.
    is_expecting: bool,
    /// How long whoever reads that body leaves the 100 to the origin.
    patience: Duration,
}

impl Interims {
    pub fn send(&self, status: StatusCode, mut headers: HeaderMap) {
        let state = &mut *self.0.lock();
        if state.waiting.len() < CAPACITY && framing::strip_connection_headers(&mut headers).is_ok()
        {
            headers.remove(http::header::CONTENT_LENGTH);
            state.cleaner.iter().for_each(|clean| clean(&mut headers));
            state.is_expecting &= status != StatusCode::CONTINUE;
            state.waiting.push_back((status, headers));
            state.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Drives `answering`, which leaves its output in `answer`, and yields each interim response that
    /// goes before that.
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

    /// Has `cleaner` see the headers of each from now on.
    pub fn clean_with(&self, cleaner: impl Fn(&mut HeaderMap) + Send + 'static) {
        self.0.lock().cleaner = Some(Box::new(cleaner));
    }

    /// The body of a request with `expect: 100-continue`. Reading it asks the client for it, unless
    /// that has been [left to the origin](Self::leave_to_origin).
    pub fn expecting(&self, body: Body) -> Body {
        self.0.lock().is_expecting = true;
        Body::stream(Expected { body, interims: Some(self.clone()), patience: None })
    }

    pub fn leave_to_origin(&self, patience: Duration) {
        self.0.lock().patience = patience;
    }

    /// Whether the client has neither been asked for its body nor begun to send it.
    pub fn is_expecting(&self) -> bool {
        self.0.lock().is_expecting
    }
}

struct Expected {
    body: Body,
    /// None once there is nothing left to ask for.
    interims: Option<Interims>,
    patience: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Expected {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let Some(interims) = self.interims.take().filter(Interims::is_expecting) else {
            return polled;
        };
        let patience = interims.0.lock().patience;
        let timer = self.patience.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience)));
        if polled.is_ready() {
            interims.0.lock().is_expecting = false;
        } else if patience.is_zero() || timer.as_mut().poll(cx).is_ready() {
            interims.send(StatusCode::CONTINUE, HeaderMap::new());
        } else {
            self.interims = Some(interims);
        }
        polled
    }

    crate::pass_size_to!(body);
}
