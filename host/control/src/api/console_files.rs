//! Serves the console's static files.

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY,
};
use http::{Response, StatusCode};
use include_dir::{Dir, include_dir};
use outbound_message::Body;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Returns `None` if `path` is not part of the console.
pub(super) fn file(path: &str) -> Option<Response<Body>> {
    let response = Response::builder().header(CACHE_CONTROL, "no-cache");
    let name = match path {
        "/" | "/console" => {
            let moved =
                response.status(StatusCode::TEMPORARY_REDIRECT).header(LOCATION, "/console/");
            return moved.body(Body::default()).ok();
        }
        "/console/" => "index.html",
        _ => path.strip_prefix("/console/")?,
    };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let response = response
        .header(CONTENT_TYPE, kind)
        .header(CONTENT_SECURITY_POLICY, CSP)
        .header(REFERRER_POLICY, "no-referrer")
        .header("cross-origin-opener-policy", "same-origin");
    response.body(Bytes::from_static(FILES.get_file(name)?.contents()).into()).ok()
}
