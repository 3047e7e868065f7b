use schemars::JsonSchema;
use serde::Deserialize;

use crate::approvals::{Approval, ApprovalState, Ruling};
use crate::control::call::{Answer, Call, Json, Page, Reply};
use crate::control::route::{Access, Route};
use crate::gateway::Scope;

/// Not for readers, as an approval shows a request's query and body.
pub fn routes() -> Vec<Route> {
    [
        Route::new("GET /v1/approvals", "listApprovals", "Lists approvals, oldest first", list)
            .paged()
            .with_query(&[("state", "string"), ("container", "string")]),
        Route::new("GET /v1/approvals/{id}", "getApproval", "Describes an approval", get),
        Route::new(
            "POST /v1/approvals/{id}",
            "decideApproval",
            "Grants, denies or revokes an approval",
            decide,
        ),
    ]
    .map(|route| route.unconditional().open_to(Access::Scopes(&[Scope::Approver])))
    .into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `decision`")]
struct ApprovalDecision {
    decision: Ruling,
    /// The digest that the approver saw.
    digest: Option<String>,
}

async fn list(call: Call, (): ()) -> Answer<Page<Approval>> {
    let (states, container) =
        (call.words::<ApprovalState>("state")?, call.all_of("container").last());
    let is_wanted = |approval: &Approval| states.is_empty() || states.contains(&approval.state);
    let all = call
        .gateway()
        .find_approvals((call.after(), container), call.limit()? + 1, is_wanted)
        .await?
        .into_iter();
    call.page(all.map(|approval| (approval.id.clone(), approval)), |_, approval| approval.clone())
}

async fn get(call: Call, (): ()) -> Answer<Approval> {
    Reply::ok(call.gateway().approval(&call.id)?)
}

async fn decide(call: Call, Json(body): Json<ApprovalDecision>) -> Answer<Approval> {
    Reply::ok(
        call.gateway().rule_on(&call.id, body.decision, body.digest.as_deref(), &call.by).await?,
    )
}
