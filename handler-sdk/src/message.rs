use std::time::Duration;

use crate::bindings::outbound::handler::{approvals, http, secrets};
use crate::{Body, Prefix, Result, Writer};

/// Names, in lower case, and values. Repeats keep their order.
pub type Headers = Vec<(String, Vec<u8>)>;

/// A handle to a request in the host. What is not changed leaves as it was sent.
#[derive(Debug)]
pub struct Request(pub(crate) http::Request);

/// A handle to a response in the host.
#[derive(Debug)]
pub struct Response(pub(crate) http::Response);

/// The response to a request that is under way. Dropping it cancels the request.
#[derive(Debug)]
pub struct PendingResponse(http::PendingResponse);

/// The host's standard refusal: a 403 with a JSON body, recorded as a denial.
#[derive(Debug)]
pub struct Denial(pub(crate) http::Denial);

/// What requests and responses have in common.
macro_rules! headers_and_body {
    () => {
        /// All headers but `host` and those of the connection, which only the host sets.
        pub fn headers(&self) -> Headers {
            self.0.headers()
        }

        /// A header as text, with its repeats joined by `, `.
        pub fn header(&self, name: &str) -> Option<String> {
            let values = self.0.header(name);
            (!values.is_empty())
                .then(|| String::from_utf8_lossy(&values.join(&b", "[..])).into_owned())
        }

        /// Replaces every value of a header.
        pub fn set_header(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
            self.0.set_header(name, value.as_ref())
        }

        /// Adds a value to a header.
        pub fn append_header(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
            self.0.append_header(name, value.as_ref())
        }

        /// Removes every value of a header.
        pub fn remove_header(&mut self, name: &str) {
            self.0.remove_header(name);
        }

        /// Waits for the first `limit` bytes of the body, decoded. The body stays as it was.
        pub fn peek(&mut self, limit: u32) -> Result<Prefix> {
            self.0.peek(limit)
        }

        /// Takes the body out, if there is one.
        pub fn take_body(&mut self) -> Option<Body> {
            self.0.take_body().map(Body)
        }

        /// Replaces the body, and with it `content-length` and `content-encoding`.
        pub fn set_body(&mut self, body: impl Into<Body>) {
            self.0.set_body(body.into().0);
        }
    };
}

impl Request {
    /// A request of the handler's own, usually for [`fetch`](Self::fetch).
    pub fn new(method: &str, url: &str) -> Result<Self> {
        http::Request::create(method, url).map(Self)
    }

    /// The method, as sent.
    pub fn method(&self) -> String {
        self.0.method()
    }

    /// Changes the method.
    pub fn set_method(&mut self, method: &str) -> Result<()> {
        self.0.set_method(method)
    }

    /// The canonical origin, then the path and query as sent.
    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Changes where the request goes. The container's lists apply to the new destination, and a
    /// guard must keep the origin.
    pub fn set_url(&mut self, url: &str) -> Result<()> {
        self.0.set_url(url)
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> String {
        self.0.scheme()
    }

    /// Lower case, in IDNA form, without a final dot. An IPv6 address has brackets.
    pub fn host(&self) -> String {
        self.0.host()
    }

    /// The port that the client connected to.
    pub fn port(&self) -> u16 {
        self.0.port()
    }

    /// The path as sent, so it may hold `..` and escapes. To allow by path, use
    /// [`path_within`](Self::path_within).
    pub fn path(&self) -> String {
        self.0.path()
    }

    /// The query as sent, without the `?`.
    pub fn query(&self) -> Option<String> {
        self.0.query()
    }

    /// Each value of one key of the query, decoded.
    pub fn query_values(&self, key: &str) -> Vec<String> {
        self.0
            .query_values(key)
            .iter()
            .map(|value| String::from_utf8_lossy(value).into_owned())
            .collect()
    }

    /// Whether the path is `prefix` or below it, however the origin reads it: `/pub/../x` and
    /// `/pub/%2e%2e/x` are not within `/pub/`. `*` stands for any characters within a segment.
    pub fn path_within(&self, prefix: &str) -> bool {
        self.0.path_within(prefix)
    }

    /// The protocol that the client asks to switch to: `websocket`.
    pub fn upgrade(&self) -> Option<String> {
        self.0.upgrade()
    }

    /// The name, such as `fs:read`, where this stands for something that is not HTTP. Its path is then
    /// its resource, and its body its input.
    pub fn action(&self) -> Option<String> {
        self.0.action()
    }

    /// The length of the body as it is sent. If that is not stated, the host first takes in all of it.
    pub fn measure(&mut self) -> Result<u64> {
        self.0.measure()
    }

    /// Asks a person about exactly this method, URL and body, and waits up to `wait` for the answer. An
    /// approval lasts for `valid`, and is spent as the request leaves, which it must do unchanged.
    pub fn require_approval(
        &mut self,
        reason: &str,
        wait: Duration,
        valid: Duration,
    ) -> Result<()> {
        let [wait, valid] =
            [wait, valid].map(|time| time.as_millis().try_into().unwrap_or(u32::MAX));
        approvals::require(&self.0, reason, wait, valid)
    }

    headers_and_body!();

    /// Has the host set `header` to `prefix` and the value of a secret in the `secrets` grant, as
    /// the request leaves. The handler never sees the value.
    pub fn inject_header(&mut self, secret: &str, header: &str, prefix: &str) -> Result<()> {
        secrets::inject_header(&self.0, secret, header, prefix)
    }

    /// Like [`inject_header`](Self::inject_header), as the password of Basic credentials.
    pub fn inject_basic(&mut self, secret: &str, user: &str) -> Result<()> {
        secrets::inject_basic(&self.0, secret, user)
    }

    /// Like [`inject_header`](Self::inject_header), as the value of a key in the query.
    pub fn inject_query(&mut self, secret: &str, key: &str) -> Result<()> {
        secrets::inject_query(&self.0, secret, key)
    }

    /// Like [`inject_header`](Self::inject_header), as an AWS signature.
    pub fn inject_sigv4(&mut self, secret: &str, scope: &SigV4) -> Result<()> {
        let SigV4 { access_key_id, region, service } = scope;
        secrets::inject_sigv4(
            &self.0,
            secret,
            access_key_id.as_deref(),
            region.as_deref(),
            service.as_deref(),
        )
    }

    /// Sends the request on and waits for the response. One request can be forwarded in each call.
    pub fn forward(self) -> Result<Response> {
        http::forward(self.0).map(Response)
    }

    /// [`forward`](Self::forward) without waiting, so that the handler can write the body.
    pub fn start_forward(self) -> PendingResponse {
        PendingResponse(http::start_forward(self.0))
    }

    /// Sends a side request to a destination of the `fetch` grant, and waits for the response.
    pub fn fetch(self) -> Result<Response> {
        http::fetch(self.0).map(Response)
    }

    /// [`fetch`](Self::fetch) without waiting.
    pub fn start_fetch(self) -> PendingResponse {
        PendingResponse(http::start_fetch(self.0))
    }
}

impl Response {
    /// A response with no headers and no body. Traps unless `status` is from 200 to 599.
    pub fn new(status: u16) -> Self {
        Self(http::Response::new(status))
    }

    /// A response in plain text.
    pub fn text(status: u16, text: impl AsRef<str>) -> Result<Self> {
        Self::with_content(status, "text/plain; charset=utf-8", text.as_ref().as_bytes())
    }

    /// A response in JSON.
    pub fn json(status: u16, value: &impl serde::Serialize) -> Result<Self> {
        let json =
            serde_json::to_vec(value).map_err(|error| crate::Error::new("bad-json", error))?;
        Self::with_content(status, "application/json", &json)
    }

    /// The status code.
    pub fn status(&self) -> u16 {
        self.0.status()
    }

    /// Changes the status to one from 200 to 599.
    pub fn set_status(&mut self, status: u16) -> Result<()> {
        self.0.set_status(status)
    }

    headers_and_body!();

    /// Answers the request now, with a body that the handler goes on to write. Return
    /// [`Action::Done`](crate::Action::Done) afterwards.
    pub fn stream(mut self) -> Writer {
        let (body, writer) = Body::pipe();
        self.set_body(body);
        self.send();
        writer
    }

    /// Answers the request now, as it is, so that the handler can go on working. Return
    /// [`Action::Done`](crate::Action::Done) afterwards.
    pub fn send(self) {
        http::respond(self.0);
    }

    fn with_content(status: u16, content_type: &str, content: &[u8]) -> Result<Self> {
        let mut response = Self::new(status);
        response.set_header("content-type", content_type)?;
        response.set_body(content);
        Ok(response)
    }
}

impl PendingResponse {
    /// Waits for the head of the response.
    pub fn wait(self) -> Result<Response> {
        http::PendingResponse::wait(self.0).map(Response)
    }
}

impl Denial {
    /// `code` is for programs: up to 64 letters, digits and hyphens. `message` is for the workload:
    /// say what happened and what to ask for.
    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self(http::Denial::new(code, message.as_ref()))
    }

    /// Uses a status from 400 to 599 in place of 403.
    pub fn with_status(self, status: u16) -> Result<Self> {
        self.0.set_status(status).map(|()| self)
    }

    /// Adds a header, such as `allow` or `retry-after`.
    pub fn with_header(self, name: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        self.0.set_header(name, value.as_ref()).map(|()| self)
    }

    /// Gives the workload this in place of the standard reply, for a client that shows only the errors of
    /// its own protocol. It is recorded as a denial all the same.
    pub fn with_reply(
        self,
        status: u16,
        content_type: &str,
        body: impl AsRef<[u8]>,
    ) -> Result<Self> {
        self.0.set_reply(status, content_type, body.as_ref()).map(|()| self)
    }
}

/// What an AWS signature names. What is left out is taken from the secret, or from the signature
/// that the client made with a key of no worth.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SigV4 {
    /// A secret in a credential process's JSON brings its own.
    pub access_key_id: Option<String>,
    /// Such as `us-east-1`.
    pub region: Option<String>,
    /// Such as `s3`.
    pub service: Option<String>,
}
