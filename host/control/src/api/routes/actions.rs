use outbound_proxy::dispatch::actions::{Action, ActionVerdict, Event, ReportedOutcome};
use outbound_store::Scope;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::call::{ApiResult, Call, Json, Reply};
use crate::api::route::{Access, Route};

pub fn routes() -> Vec<Route> {
    [
        Route::new(
            "POST /v1/containers/{id}/events",
            "recordEvent",
            "Records an event in a container's history",
            record,
        ),
        Route::new(
            "POST /v1/containers/{id}/actions",
            "askAction",
            "Asks a container's guards whether an action is allowed",
            ask,
        )
        // Otherwise the call could use up an approval after its client has gone.
        .cancel_on_disconnect(),
        Route::new(
            "PUT /v1/containers/{id}/outcomes/{operationId}",
            "reportOutcome",
            "Reports the outcome of a pending action or event",
            report,
        ),
    ]
    .map(|route| route.unconditional().open_to(Access::Scopes(&[Scope::Events])))
    .into()
}

#[derive(Serialize, JsonSchema)]
struct RecordedEvent {
    id: String,
}

async fn record(call: Call, Json(event): Json<Event>) -> ApiResult<RecordedEvent> {
    Reply::ok(RecordedEvent { id: call.container()?.record_event(event, &call.by.name).await? })
}

async fn ask(call: Call, Json(action): Json<Action>) -> ApiResult<ActionVerdict> {
    Reply::ok(call.container()?.authorize_action(action, &call.by.name).await?)
}

async fn report(call: Call, Json(outcome): Json<ReportedOutcome>) -> ApiResult<()> {
    call.container()?.report_outcome(&call.name, outcome, &call.by.name).await?;
    Reply::empty()
}
