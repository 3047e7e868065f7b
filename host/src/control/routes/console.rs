//! Signing in to the console.

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::call::{Answer, Call, Json, Reply};
use crate::control::console::Link;
use crate::control::error::ApiError;
use crate::control::route::{Access, Route};
use crate::gateway::Scope;
use crate::history::AdminChange;

pub fn routes() -> Vec<Route> {
    [
        Route::new("GET /v1/caller", "getCaller", "Says whose token this is", caller)
            .open_to(Access::EVERY_TOKEN),
        Route::new(
            "POST /v1/console/links",
            "createConsoleLink",
            "Makes a link that signs in to the console once",
            link,
        ),
        Route::new(
            "POST /v1/console/session",
            "createConsoleSession",
            "Trades a link's code for a token",
            sign_in,
        )
        .open_to(Access::Anyone),
        Route::new(
            "DELETE /v1/console/session",
            "deleteConsoleSession",
            "Ends the token that a link gave",
            sign_out,
        )
        .open_to(Access::EVERY_TOKEN),
    ]
    .map(Route::unconditional)
    .into()
}

#[derive(Serialize, JsonSchema)]
struct Caller {
    /// As the history shows it.
    name: String,
    scope: Scope,
    tenant: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `scope`, or an empty one")]
struct ConsoleLinkRequest {
    /// By default `admin`.
    scope: Option<Scope>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `code`")]
struct ConsoleCode {
    code: String,
}

#[derive(Serialize, JsonSchema)]
struct ConsoleSession {
    token: String,
}

async fn caller(call: Call, (): ()) -> Answer<Caller> {
    Reply::ok(Caller {
        name: call.by.name.clone(),
        scope: call.by.scope,
        tenant: call.by.tenant.clone(),
    })
}

async fn link(call: Call, asked: Option<Json<ConsoleLinkRequest>>) -> Answer<Link> {
    let scope = asked.and_then(|Json(asked)| asked.scope).unwrap_or(Scope::Admin);
    if matches!(scope, Scope::Attach | Scope::Events | Scope::Jobs) {
        return Err(ApiError::invalid("scope: the console is for admin, approver and read"));
    }
    let link = call
        .api
        .link(scope, call.by.token.clone(), call.reached_at.clone())
        .await
        .map_err(ApiError::internal)?;
    let details = serde_json::json!({"scope": scope});
    call.gateway()
        .journal
        .audit_and_wait(AdminChange {
            by: &call.by.name,
            action: "console.link",
            details,
            ..AdminChange::default()
        })
        .await;
    Reply::ok(link)
}

async fn sign_in(
    call: Call,
    Json(ConsoleCode { code }): Json<ConsoleCode>,
) -> Answer<ConsoleSession> {
    let why = "this link has been used or has expired; get another with `outbound console`";
    let token = call.api.passes.redeem(&code);
    Reply::ok(ConsoleSession {
        token: token.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", why))?,
    })
}

async fn sign_out(call: Call, (): ()) -> Answer<()> {
    call.by.session.iter().for_each(|session| call.api.passes.end(session));
    Reply::empty()
}
