use bytes::Bytes;
use outbound_common::Rejection;
use outbound_policy::config::Grants;
use outbound_proxy::handlers::{DefinedIn, Handler};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::call::{ApiResult, Call, Json, Page, Reply};
use crate::api::route::Route;

pub fn routes() -> Vec<Route> {
    let upload = Route::new(
        "PUT /v1/handlers/{name}",
        "putHandler",
        "Uploads a new handler, or replaces a handler's code",
        put,
    );
    vec![
        Route::new("GET /v1/handlers", "listHandlers", "Lists handlers", list).paged(),
        Route::new("GET /v1/handlers/{name}", "getHandler", "Describes a handler", get),
        upload.with_query(&[("exclusive", "boolean")]).with_statuses(&[200, 201]),
        Route::new(
            "PUT /v1/handlers/{name}/grants",
            "setGrants",
            "Replaces a handler's grants",
            set_grants,
        ),
        Route::new(
            "DELETE /v1/handlers/{name}",
            "deleteHandler",
            "Deletes a handler that no policy or grant uses",
            delete,
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Handler")]
struct HandlerDescription {
    name: String,
    /// The SHA-256 of the handler's Wasm file.
    version: String,
    source: DefinedIn,
    exclusive: bool,
    grants: Grants,
    etag: String,
}

async fn list(call: Call, (): ()) -> ApiResult<Page<HandlerDescription>> {
    call.page(call.server().services.handlers.all(), |name, handler| describe(name, handler))
}

async fn get(call: Call, (): ()) -> ApiResult<HandlerDescription> {
    let handler = call
        .server()
        .services
        .handlers
        .get(&call.name)
        .ok_or_else(|| Rejection::missing("handler", &call.name))?;
    reply(&call, &handler, false)
}

async fn put(call: Call, wasm: Bytes) -> ApiResult<HandlerDescription> {
    let exclusive = call.parsed("exclusive", "true or false")?;
    let (handler, is_new) = call
        .server()
        .replicate(|| {
            call.server().registry.handlers.upload(
                &call.name,
                wasm.clone(),
                exclusive,
                &call.expected,
                &call.by.name,
            )
        })
        .await?;
    reply(&call, &handler, is_new)
}

async fn set_grants(call: Call, Json(grants): Json<Grants>) -> ApiResult<HandlerDescription> {
    let granting = || {
        call.server().registry.handlers.set_grants(
            &call.name,
            grants.clone(),
            &call.expected,
            &call.by.name,
        )
    };
    reply(&call, &*call.server().replicate(granting).await?, false)
}

async fn delete(call: Call, (): ()) -> ApiResult<()> {
    call.server()
        .replicate(|| {
            call.server().registry.handlers.delete(&call.name, &call.expected, &call.by.name)
        })
        .await?;
    Reply::empty()
}

fn reply(call: &Call, handler: &Handler, is_new: bool) -> ApiResult<HandlerDescription> {
    Reply::tagged(handler.etag(), is_new, describe(&call.name, handler))
}

fn describe(name: &str, handler: &Handler) -> HandlerDescription {
    HandlerDescription {
        name: name.to_owned(),
        version: handler.version().to_owned(),
        source: handler.source,
        exclusive: handler.exclusive,
        grants: handler.grants.clone(),
        etag: handler.etag(),
    }
}
