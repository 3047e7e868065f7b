//! A `wasi:http/proxy` component that uses none of outbound's interfaces. `../proxy` is the same
//! component in JavaScript.
#![cfg_attr(not(target_arch = "wasm32"), allow(dead_code, reason = "only Wasm exports it"))]

use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    Fields, IncomingBody, IncomingRequest, OutgoingBody, OutgoingRequest, OutgoingResponse,
    ResponseOutparam, Scheme,
};

struct Standard;

impl wasip2::exports::http::incoming_handler::Guest for Standard {
    fn handle(request: IncomingRequest, reply: ResponseOutparam) {
        let path = request.path_with_query().unwrap_or_default();
        match path.split('?').next() {
            Some("/url") => {
                let scheme =
                    if matches!(request.scheme(), Some(Scheme::Https)) { "https" } else { "http" };
                respond_text(
                    reply,
                    200,
                    &format!("{scheme}://{}{path}", request.authority().unwrap_or_default()),
                )
            }
            Some("/echo") => start(reply, 200, Fields::new())
                .zip(request.consume().ok())
                .and_then(|(to, from)| copy(from, to)),
            Some("/cut") => start(reply, 200, Fields::new()).and_then(|body| {
                body.write().ok()?.blocking_write_and_flush(b"half").ok()?;
                panic!("this handler crashes on purpose")
            }),
            Some("/crash") => panic!("this handler crashes on purpose"),
            _ => forward(&request, reply, &path),
        };
    }
}

/// Forwards the request, to the authority in the `x-elsewhere` header if there is one.
fn forward(request: &IncomingRequest, reply: ResponseOutparam, path: &str) -> Option<()> {
    let headers = request.headers().clone();
    headers.set("x-added", &[b"yes".to_vec()]).ok()?;
    let elsewhere =
        headers.get("x-elsewhere").pop().and_then(|authority| String::from_utf8(authority).ok());
    let outgoing = OutgoingRequest::new(headers);
    outgoing
        .set_method(&request.method())
        .and(outgoing.set_scheme(request.scheme().as_ref()))
        .ok()?;
    outgoing
        .set_authority(elsewhere.or(request.authority()).as_deref())
        .and(outgoing.set_path_with_query(Some(path)))
        .ok()?;
    let upload = outgoing.body().ok()?;
    let Ok(pending) = outgoing_handler::handle(outgoing, None) else {
        return respond_text(reply, 502, "refused");
    };
    copy(request.consume().ok()?, upload);
    pending.subscribe().block();
    match pending.get()?.ok()? {
        Ok(response) => copy(
            response.consume().ok()?,
            start(reply, response.status(), response.headers().clone())?,
        ),
        Err(_) => respond_text(reply, 502, "refused"),
    }
}

fn start(reply: ResponseOutparam, status: u16, headers: Fields) -> Option<OutgoingBody> {
    let response = OutgoingResponse::new(headers);
    let body = response.set_status_code(status).and(response.body()).ok();
    ResponseOutparam::set(reply, Ok(response));
    body
}

fn respond_text(reply: ResponseOutparam, status: u16, text: &str) -> Option<()> {
    let length = ("content-length".to_owned(), text.len().to_string().into_bytes());
    let body = start(reply, status, Fields::from_list(&[length]).ok()?)?;
    body.write().ok()?.blocking_write_and_flush(text.as_bytes()).ok()?;
    OutgoingBody::finish(body, None).ok()
}

fn copy(from: IncomingBody, to: OutgoingBody) -> Option<()> {
    let (input, output) = (from.stream().ok()?, to.write().ok()?);
    while output.blocking_splice(&input, u64::MAX).is_ok() {}
    drop((input, output));
    OutgoingBody::finish(to, None).ok()
}

#[cfg(target_arch = "wasm32")]
wasip2::http::proxy::export!(Standard);
