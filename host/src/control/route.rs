//! One route: its function, who may call it, and all that its description is generated from.

use std::pin::Pin;

use bytes::Bytes;
use http::{Method, StatusCode};
use outbound_message::Body;
use outbound_policy::config::Limits;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::call::{Answer, Call, Input, Reply};
use super::error::ApiError;
use crate::gateway::Scope;

type Running = Pin<Box<dyn Future<Output = Answer<Vec<u8>>> + Send>>;
pub type Follow = fn(Call) -> Pin<Box<dyn Future<Output = Result<Body, ApiError>> + Send>>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub operation: &'static str,
    pub summary: &'static str,
    pub access: Access,
    pub subject: Subject,
    /// The keys of the query, and their JSON types.
    pub query: Vec<(&'static str, &'static str)>,
    /// The statuses of success.
    pub statuses: &'static [u16],
    /// Whether it heeds `If-Match` and `If-None-Match`.
    pub is_conditional: bool,
    /// Whether it is dropped when its caller hangs up. A change never is.
    pub ends_with_caller: bool,
    pub max_body: fn(&Limits) -> (std::num::NonZeroU16, &'static str),
    /// What answers in server-sent events, where those are asked for.
    pub follow: Option<Follow>,
    pub input: fn(&mut SchemaGenerator) -> Option<serde_json::Value>,
    pub output: fn(&mut SchemaGenerator) -> Schema,
    pub run: Box<dyn Fn(Call, Bytes) -> Running + Send + Sync>,
}

/// What a call is about, which in a fleet says where it runs.
#[derive(Clone, Copy)]
pub enum Subject {
    Host,
    /// That of the `{id}`.
    Container,
    Approval,
    /// With what finds the ID of its container.
    Job(fn(&Call, &Bytes) -> Option<String>),
}

/// Who may call a route, besides an admin.
#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    Scopes(&'static [Scope]),
}

impl Access {
    pub const EVERY_TOKEN: Self =
        Self::Scopes(&[Scope::Approver, Scope::Attach, Scope::Events, Scope::Jobs, Scope::Read]);
}

impl Route {
    /// `line` is the method and the path. A GET is open to readers, and all else to admins alone.
    pub fn new<
        I: Input,
        O: Serialize + JsonSchema,
        F: Future<Output = Answer<O>> + Send + 'static,
    >(
        line: &'static str,
        operation: &'static str,
        summary: &'static str,
        function: fn(Call, I) -> F,
    ) -> Self {
        let (method, path) = line.split_once(' ').expect("a route has a method and a path");
        let method: Method = method.parse().expect("a route has a valid method");
        let run = move |call, bytes| -> Running {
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
                _ => Subject::Host,
            },
            is_conditional: method != Method::GET,
            statuses: if size_of::<O>() == 0 { &[204] } else { &[200] },
            method,
            path,
            operation,
            summary,
            query: Vec::new(),
            max_body: I::limit,
            ends_with_caller: false,
            follow: None,
            input: I::describe,
            output: SchemaGenerator::subschema_for::<O>,
            run: Box::new(run),
        }
    }

    /// Whether running it twice does no more than running it once.
    pub fn is_repeatable(&self) -> bool {
        self.method == Method::GET || matches!(self.subject, Subject::Job(_))
    }

    pub fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub fn open_to(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn with_query(mut self, keys: &[(&'static str, &'static str)]) -> Self {
        self.query.extend(keys);
        self
    }

    pub fn paged(self) -> Self {
        self.with_query(&[("limit", "integer"), ("after", "string")])
    }

    pub fn following(self, follow: Follow) -> Self {
        Self { follow: Some(follow), ..self }.with_query(&[("follow", "boolean")])
    }

    pub fn replying(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    pub fn ending_with_caller(self) -> Self {
        Self { ends_with_caller: true, ..self }
    }

    pub fn unconditional(self) -> Self {
        Self { is_conditional: false, ..self }
    }

    /// The `{id}` and the other parameter of `segments`, if they are this route's path.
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
