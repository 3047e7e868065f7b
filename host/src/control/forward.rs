//! Runs a call on the host that has its container.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Api;
use super::call::{Answer, Asked, Call, Reply};
use super::error::ApiError;
use super::route::{Route, Subject};
use crate::fleet::{Delivery, Errand, Location};
use crate::gateway::Rejection;

#[derive(Deserialize, Serialize)]
struct Forwarded<'a> {
    operation: Cow<'a, str>,
    container: Cow<'a, str>,
    asked: Cow<'a, Asked>,
    /// In base64.
    body: String,
}

#[derive(Deserialize, Serialize)]
struct Returned {
    status: u16,
    etag: Option<String>,
    body: String,
}

impl Api {
    pub(super) async fn run_operation(
        self: Arc<Self>,
        operation: &str,
        call: Call,
        body: Bytes,
    ) -> Answer<Vec<u8>> {
        let (gateway, route) = (
            &self.gateway,
            self.route(operation).ok_or_else(|| ApiError::internal("no such route"))?,
        );
        let Some(fleet) = &gateway.fleet else { return (route.run)(call, body).await };
        let id = match route.subject {
            Subject::Host => None,
            Subject::Container => Some(call.id.clone()),
            Subject::Approval => fleet
                .database
                .container_of_approval(&call.id)
                .await
                .map_err(Rejection::unavailable)?,
            Subject::Job(container_of) => container_of(&call, &body),
        };
        let Some(id) = id else { return (route.run)(call, body).await };
        let start = Instant::now();
        while start.elapsed() < fleet.patience() {
            gateway.check_lease()?;
            let host = match gateway.locate(&id).await? {
                Location::Elsewhere(host) => host,
                here => match run_here(route, call.clone(), body.clone(), here).await {
                    Some(answer) => return answer,
                    None => continue,
                },
            };
            let forwarded = Forwarded {
                operation: route.operation.into(),
                container: (&id).into(),
                asked: Cow::Borrowed(&call),
                body: STANDARD.encode(&body),
            };
            let errand = Errand::Call(serde_json::to_value(forwarded).map_err(ApiError::internal)?);
            match gateway.send_errand(&host, &errand).await {
                Delivery::Answered(returned) => return Returned::into_answer(returned),
                Delivery::Lost if !route.is_repeatable() => {
                    let why = format!(
                        "the host {} has the container, and its answer was lost; the change may or may not have been made, so repeat it",
                        host.name
                    );
                    return Err(Rejection::Unavailable(why).into());
                }
                Delivery::Lost | Delivery::Returned => {}
            }
        }
        Err(Rejection::Unavailable(format!("the host of {id} does not answer; try again shortly"))
            .into())
    }

    /// For as long as it is polled.
    pub async fn serve_other_hosts(self: Arc<Self>) {
        self.gateway
            .clone()
            .serve_errands(move |call, errand| self.clone().run_forwarded(call, errand))
            .await;
    }

    fn route(&self, operation: &str) -> Option<&Route> {
        self.routes.iter().find(|route| route.operation == operation)
    }

    /// None if it is to be sent again, as the container is no longer here.
    async fn run_forwarded(self: Arc<Self>, forwarded: Value, errand: i64) -> Option<Value> {
        let _work = self.gateway.drain.work();
        let understood =
            serde_json::from_value::<Forwarded>(forwarded).ok().and_then(|forwarded| {
                let route = self.route(&forwarded.operation)?;
                Some((route, STANDARD.decode(&forwarded.body).ok()?, forwarded))
            });
        let answer = match understood {
            Some((route, body, forwarded)) => {
                let call = Call { api: self.clone(), asked: forwarded.asked.into_owned() };
                match self.gateway.locate(&forwarded.container).await {
                    Ok(Location::Elsewhere(_)) => return None,
                    Ok(here) => tokio::select! {
                        answer = run_here(route, call, body.into(), here) => answer?,
                        () = self.gateway.errand_abandoned(errand), if route.ends_with_caller => return None,
                    },
                    Err(rejection) => Err(rejection.into()),
                }
            }
            None => Err(Rejection::Unavailable(
                "the container's host runs a release that does not know this call; upgrade it"
                    .to_owned(),
            )
            .into()),
        };
        serde_json::to_value(Returned::of(answer)).ok()
    }
}

/// None if nothing was done, as the container has meanwhile gone elsewhere or been made there.
async fn run_here(
    route: &Route,
    call: Call,
    body: Bytes,
    location: Location,
) -> Option<Answer<Vec<u8>>> {
    let container = match location {
        Location::Here(container) => Some(container),
        _ => None,
    };
    if container.as_ref().is_some_and(|container| call.by.has_outlived(container)) {
        return Some(Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "the container of this token has been deleted",
        )));
    }
    let answer = (route.run)(call, body).await;
    let has_moved = container.is_some_and(|container| container.has_moved());
    let is_void = |error: &ApiError| {
        error.is_overtaken
            || has_moved && (error.status == StatusCode::NOT_FOUND || route.is_repeatable())
    };
    (!answer.as_ref().is_err_and(is_void)).then_some(answer)
}

impl Returned {
    fn of(answer: Answer<Vec<u8>>) -> Self {
        let Reply { status, etag, body } = answer.unwrap_or_else(ApiError::into_reply);
        Self { status: status.as_u16(), etag, body: String::from_utf8(body).unwrap_or_default() }
    }

    /// A refusal too, which is passed on as it is.
    fn into_answer(self) -> Answer<Vec<u8>> {
        let status = StatusCode::from_u16(self.status).map_err(ApiError::internal)?;
        Ok(Reply { status, etag: self.etag, body: self.body.into() })
    }
}
