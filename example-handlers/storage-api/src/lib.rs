//! The HTTP interface to handler storage that `kv` and `objects` share. Each host name that the
//! handler is bound to is a separate namespace, and the path is the key.

use outbound_sdk::store::{self, Item, Upload};
use outbound_sdk::{Action, Denial, Request, Response, Result};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

const MAX_KEY: usize = 768;
const PAGE: u32 = 1000;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct StorageApi {
    /// The limit on everything that the handler stores for the container.
    max_bytes: Option<u64>,
    max_value_bytes: Option<u64>,
    #[serde(default)]
    read_only: bool,
}

impl StorageApi {
    /// `default_max_size` applies if `maxValueBytes` is not set. `read` builds the response for an
    /// item that exists.
    pub fn handle(
        &self,
        mut request: Request,
        default_max_size: u64,
        read: fn(&Request, &Item) -> Result<Response>,
    ) -> Result<Action> {
        let (namespace, path) = (format!("{}/", request.host()), request.path());
        let Some(name) = path
            .get(1..)
            .and_then(|name| percent_decode_str(name).decode_utf8().ok())
            .filter(|name| name.len() <= MAX_KEY)
        else {
            return refuse(400, "bad-key", "the key must be at most 768 bytes of UTF-8");
        };
        let (key, method) = (format!("{namespace}{name}"), request.method());
        match &*method {
            "GET" | "HEAD" if name.is_empty() => list(&request, &namespace),
            "GET" | "HEAD" => get(&request, &key, read),
            "PUT" if request.header("content-range").is_some() => refuse(
                400,
                "bad-condition",
                "an upload cannot be resumed; send the complete value, without Content-Range",
            ),
            "PUT" | "DELETE" if !name.is_empty() && !self.read_only => {
                let Some(version) = expected_version(&request) else {
                    return refuse(
                        400,
                        "bad-condition",
                        "use either If-Match with a single ETag, or If-None-Match: *",
                    );
                };
                if method == "DELETE" {
                    return if store::delete(&key, version)? {
                        Ok(Response::new(204).into())
                    } else {
                        missing()
                    };
                }
                let upload =
                    Upload::new(&key).metadata(&request.header("content-type").unwrap_or_default());
                let upload = upload
                    .max_size(self.max_value_bytes.unwrap_or(default_max_size))
                    .quota(self.max_bytes.unwrap_or(u64::MAX));
                let item = version
                    .into_iter()
                    .fold(upload, Upload::if_version)
                    .finish(request.take_body())?;
                let mut response = Response::json(200, &describe(&item, &namespace))?;
                response.set_header("etag", etag(&item)).map(|()| response.into())
            }
            _ => {
                let allowed = if self.read_only || name.is_empty() {
                    "GET, HEAD"
                } else {
                    "GET, HEAD, PUT, DELETE"
                };
                Ok(Denial::new("method-not-allowed", format!("the allowed methods are {allowed}"))
                    .with_status(405)?
                    .with_header("allow", allowed)?
                    .into())
            }
        }
    }
}

pub fn full_response(_: &Request, item: &Item) -> Result<Response> {
    let mut response = Response::new(200);
    response.set_body(item.body());
    Ok(response)
}

pub fn etag(item: &Item) -> String {
    format!("\"{}\"", item.version())
}

fn get(
    request: &Request,
    key: &str,
    read: fn(&Request, &Item) -> Result<Response>,
) -> Result<Action> {
    let Some(item) = store::find(key)? else { return missing() };
    let (etag, kind) = (etag(&item), item.metadata());
    let not_modified =
        request.header("if-none-match").is_some_and(|known| known == "*" || known.contains(&etag));
    let mut response = if not_modified { Response::new(304) } else { read(request, &item)? };
    response.set_header("etag", etag)?;
    response.set_header(
        "content-type",
        if kind.is_empty() { "application/octet-stream" } else { &kind },
    )?;
    Ok(response.into())
}

fn list(request: &Request, namespace: &str) -> Result<Action> {
    let [prefix, after] = ["prefix", "after"]
        .map(|key| format!("{namespace}{}", request.query_values(key).pop().unwrap_or_default()));
    let Some(limit) = request
        .query_values("limit")
        .pop()
        .map_or(Some(PAGE), |limit| limit.parse().ok().filter(|limit| (1..=PAGE).contains(limit)))
    else {
        return refuse(400, "bad-limit", "limit must be from 1 to 1000");
    };
    let items: Vec<_> =
        store::scan(&prefix, &after, limit)?.iter().map(|item| describe(item, namespace)).collect();
    let next = items.get(limit as usize - 1).map(|last| &last["key"]);
    Ok(Response::json(200, &json!({"items": items, "next": next}))?.into())
}

/// Returns `None` for an unsupported condition, which must not be treated as no condition.
fn expected_version(request: &Request) -> Option<Option<u64>> {
    match (request.header("if-match"), request.header("if-none-match").as_deref()) {
        (None, None) => Some(None),
        (None, Some("*")) => Some(Some(0)),
        (Some(etag), None) => {
            etag.trim_matches('"').parse().ok().filter(|version| *version > 0).map(Some)
        }
        _ => None,
    }
}

fn describe(item: &Item, namespace: &str) -> Value {
    json!({"key": item.key().strip_prefix(namespace), "size": item.size(), "etag": etag(item), "writtenMs": item.written_ms()})
}

/// A missing key is an ordinary 404, and is not recorded as a denial.
fn missing() -> Result<Action> {
    Ok(Response::json(
        404,
        &json!({"error": {"code": "not-found", "message": "there is no such key"}}),
    )?
    .into())
}

fn refuse(status: u16, code: &str, message: &str) -> Result<Action> {
    Ok(Denial::new(code, message).with_status(status)?.into())
}
