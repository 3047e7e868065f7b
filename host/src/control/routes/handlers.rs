use bytes::Bytes;
use outbound_policy::config::Grants;
use schemars::JsonSchema;
use serde::Serialize;

use crate::control::call::{Answer, Call, Json, Page, Reply};
use crate::control::route::Route;
use crate::gateway::Rejection;
use crate::handlers::{Handler, Source};

pub fn routes() -> Vec<Route> {
    let upload = Route::new(
        "PUT /v1/handlers/{name}",
        "putHandler",
        "Uploads a handler, or swaps its code",
        put,
    );
    vec![
        Route::new("GET /v1/handlers", "listHandlers", "Lists handlers", list).paged(),
        Route::new("GET /v1/handlers/{name}", "getHandler", "Describes a handler", get),
        upload.with_query(&[("exclusive", "boolean")]).replying(&[200, 201]),
        Route::new(
            "PUT /v1/handlers/{name}/grants",
            "setGrants",
            "Replaces a handler's grants",
            set_grants,
        ),
        Route::new(
            "DELETE /v1/handlers/{name}",
            "deleteHandler",
            "Deletes a handler that nothing names",
            delete,
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Handler")]
struct Description {
    name: String,
    /// The SHA-256 of its file.
    version: String,
    source: Source,
    exclusive: bool,
    grants: Grants,
    etag: String,
}

async fn list(call: Call, (): ()) -> Answer<Page<Description>> {
    call.page(call.gateway().handlers.all(), |name, handler| describe(name, handler))
}

async fn get(call: Call, (): ()) -> Answer<Description> {
    let handler = call
        .gateway()
        .handlers
        .get(&call.name)
        .ok_or_else(|| Rejection::missing("handler", &call.name))?;
    reply(&call, &handler, false)
}

async fn put(call: Call, wasm: Bytes) -> Answer<Description> {
    let exclusive = call.parsed("exclusive", "true or false")?;
    let (handler, is_new) = call
        .gateway()
        .everywhere(|| {
            call.gateway().upload(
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

async fn set_grants(call: Call, Json(grants): Json<Grants>) -> Answer<Description> {
    let granting =
        || call.gateway().set_grants(&call.name, grants.clone(), &call.expected, &call.by.name);
    reply(&call, &*call.gateway().everywhere(granting).await?, false)
}

async fn delete(call: Call, (): ()) -> Answer<()> {
    call.gateway()
        .everywhere(|| call.gateway().delete_handler(&call.name, &call.expected, &call.by.name))
        .await?;
    Reply::empty()
}

fn reply(call: &Call, handler: &Handler, is_new: bool) -> Answer<Description> {
    Reply::tagged(handler.etag(), is_new, describe(&call.name, handler))
}

fn describe(name: &str, handler: &Handler) -> Description {
    Description {
        name: name.to_owned(),
        version: handler.module.version().to_owned(),
        source: handler.source,
        exclusive: handler.exclusive,
        grants: handler.grants.clone(),
        etag: handler.etag(),
    }
}
