use schemars::JsonSchema;
use serde::Serialize;

use crate::control::call::{Answer, Call, Json, Reply};
use crate::control::route::{Access, Route};
use crate::dispatch::actions::{Action, Event, Outcome, Verdict};
use crate::gateway::Scope;

pub fn routes() -> Vec<Route> {
    [
        Route::new(
            "POST /v1/containers/{id}/events",
            "recordEvent",
            "Adds a fact to a container's history",
            record,
        ),
        Route::new(
            "POST /v1/containers/{id}/actions",
            "askAction",
            "Says whether something that is not HTTP may happen",
            ask,
        )
        // Or it would spend an approval that nobody hears of.
        .ending_with_caller(),
        Route::new(
            "PUT /v1/containers/{id}/outcomes/{operationId}",
            "reportOutcome",
            "Settles a pending action or event, by its ID",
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

async fn record(call: Call, Json(event): Json<Event>) -> Answer<RecordedEvent> {
    Reply::ok(RecordedEvent { id: call.container()?.record(event, &call.by.name).await? })
}

async fn ask(call: Call, Json(action): Json<Action>) -> Answer<Verdict> {
    Reply::ok(call.container()?.ask(action, &call.by.name).await?)
}

async fn report(call: Call, Json(outcome): Json<Outcome>) -> Answer<()> {
    call.container()?.report(&call.name, outcome, &call.by.name).await?;
    Reply::empty()
}
