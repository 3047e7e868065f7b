//! A route: its function, who may call it, and the metadata for the OpenAPI document.

use std::pin::Pin;

use bytes::Bytes;
use http::{Method, StatusCode};
use outbound_message::Body;
use outbound_policy::config::Limits;
use outbound_store::Scope;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::call::{ApiResult, Call, Input, Reply};
use super::error::ApiError;

type RouteFuture = Pin<Box<dyn Future<Output = ApiResult<Vec<u8>>> + Send>>;
pub type EventStream = fn(Call) -> Pin<Box<dyn Future<Output = Result<Body, ApiError>> + Send>>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub operation: &'static str,
    pub summary: &'static str,
    pub access: Access,
    pub subject: Subject,
    /// The name and JSON type of each query parameter.
    pub query: Vec<(&'static str, &'static str)>,
    /// The status codes of a successful response.
    pub statuses: &'static [u16],
    /// Whether the route supports `If-Match` and `If-None-Match`.
    pub is_conditional: bool,
    /// Whether the call is cancelled when the client disconnects. A change never is.
    pub cancels_on_disconnect: bool,
    pub max_body: fn(&Limits) -> (std::num::NonZeroU16, &'static str),
    /// Produces the response when the client asks for server-sent events.
    pub follow: Option<EventStream>,
    pub input: fn(&mut SchemaGenerator) -> Option<serde_json::Value>,
    pub output: fn(&mut SchemaGenerator) -> Schema,
    pub run: Box<dyn Fn(Call, Bytes) -> RouteFuture + Send + Sync>,
}

/// What a call operates on. In a fleet, this determines which server runs the call.
#[derive(Clone, Copy)]
pub enum Subject {
    Server,
    /// The container that the path's `{id}` names.
    Container,
    Approval,
    /// The function returns the ID of the job's container.
    Job(fn(&Call, &Bytes) -> Option<String>),
}

/// Who may call a route, besides an admin.
#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    Scopes(&'static [Scope]),
}

impl Access {
    pub(crate) const EVERY_TOKEN: Self =
        Self::Scopes(&[Scope::Approver, Scope::Attach, Scope::Events, Scope::Jobs, Scope::Read]);
}

impl Route {
    /// `line` is the method and path, such as `GET /v1/health`. By default a GET needs the `read`
    /// scope, and any other method needs `admin`.
    pub fn new<
        I: Input,
        O: Serialize + JsonSchema,
        F: Future<Output = ApiResult<O>> + Send + 'static,
    >(
        line: &'static str,
        operation: &'static str,
        summary: &'static str,
        function: fn(Call, I) -> F,
    ) -> Self {
        let (method, path) = line.split_once(' ').expect("a route has a method and a path");
        let method: Method = method.parse().expect("a route has a valid method");
        let run = move |call, bytes| -> RouteFuture {
            Box::pin(async move {
                let Reply { status, etag, body } = function(call, I::parse(bytes)?).await?;
                let body = serde_json::to_vec(&body).map_err(|error| {
                    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error)
                })?;
                Ok(Reply { status, etag, body })
            })
        };
        Self {
            access: Access::Scopes(if method == Method::GET { &[Scope::Read] } else { &[] }),
            subject: match path {
                _ if path.starts_with("/v1/containers/{id}") => Subject::Container,
                "/v1/approvals/{id}" => Subject::Approval,
                _ => Subject::Server,
            },
            is_conditional: method != Method::GET,
            statuses: if size_of::<O>() == 0 { &[204] } else { &[200] },
            method,
            path,
            operation,
            summary,
            query: Vec::new(),
            max_body: I::limit,
            cancels_on_disconnect: false,
            follow: None,
            input: I::describe,
            output: SchemaGenerator::subschema_for::<O>,
            run: Box::new(run),
        }
    }

    /// Whether the call is safe to run twice.
    pub fn is_idempotent(&self) -> bool {
        self.method == Method::GET || matches!(self.subject, Subject::Job(_))
    }

    pub fn with_subject(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub fn open_to(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn with_query(mut self, keys: &[(&'static str, &'static str)]) -> Self {
        self.query.extend(keys);
        self
    }

    pub fn with_dry_run(self) -> Self {
        self.with_query(&[("dryRun", "boolean")])
    }

    pub fn paged(self) -> Self {
        self.with_query(&[("limit", "integer"), ("after", "string")])
    }

    pub fn with_event_stream(self, follow: EventStream) -> Self {
        Self { follow: Some(follow), ..self }.with_query(&[("follow", "boolean")])
    }

    pub fn with_statuses(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    pub fn cancel_on_disconnect(self) -> Self {
        Self { cancels_on_disconnect: true, ..self }
    }

    pub fn unconditional(self) -> Self {
        Self { is_conditional: false, ..self }
    }

    /// If `segments` match this route's path, returns the `{id}` and the other parameter.
    pub fn capture<'a>(&self, segments: &'a [String]) -> Option<(&'a str, &'a str)> {
        let (mut id, mut name) = ("", "");
        for (wanted, found) in self.path.split('/').zip(segments) {
            match wanted {
                "{id}" => id = found,
                _ if wanted.starts_with('{') => name = found,
                _ if wanted == found => {}
                _ => return None,
            }
        }
        (self.path.split('/').count() == segments.len()).then_some((id, name))
    }
}
