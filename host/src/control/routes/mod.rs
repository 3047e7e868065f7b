//! Every route of the API.

mod actions;
mod approvals;
mod console;
mod containers;
mod explain;
mod follow;
mod handlers;
mod history;
mod identity;
mod jobs;
mod overview;
mod policy;
mod secrets;
mod tokens;

use schemars::JsonSchema;
use serde::Serialize;

use super::call::{Answer, Call, Page, Reply};
use super::error::ApiError;
use super::route::{Access, Route};
use crate::gateway::Rejection;
use crate::store::postgres::Member;

pub fn all() -> Vec<Route> {
    let mut routes = vec![
        Route::new("GET /v1/health", "getHealth", "Says whether the server can do its job", health)
            .open_to(Access::Anyone),
        Route::new("GET /v1/openapi.json", "getOpenApi", "This document", openapi)
            .open_to(Access::EVERY_TOKEN),
        Route::new("GET /v1/hosts", "listHosts", "Lists the hosts of the fleet", hosts).paged(),
    ];
    routes.extend(
        [
            containers::routes,
            policy::routes,
            explain::routes,
            history::routes,
            overview::routes,
            actions::routes,
            approvals::routes,
            secrets::routes,
            handlers::routes,
            tokens::routes,
            identity::routes,
            jobs::routes,
            console::routes,
        ]
        .iter()
        .flat_map(|routes| routes()),
    );
    routes
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
}

async fn health(call: Call, (): ()) -> Answer<Health> {
    let unhealthy = |error| {
        ApiError::new(http::StatusCode::SERVICE_UNAVAILABLE, "unhealthy", format_args!("{error:#}"))
    };
    call.gateway().check_health().await.map_err(unhealthy)?;
    Reply::ok(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}

async fn openapi(call: Call, (): ()) -> Answer<serde_json::Value> {
    Reply::ok(super::openapi::document(&call.api.routes))
}

async fn hosts(call: Call, (): ()) -> Answer<Page<Member>> {
    let members = match &call.gateway().fleet {
        Some(fleet) => fleet.database.members().await.map_err(Rejection::unavailable)?,
        None => Vec::new(),
    };
    call.page(members.into_iter().map(|member| (member.id.clone(), member)), |_, member| {
        member.clone()
    })
}
