//! A tour of the SDK: each path shows one feature, and any other path is forwarded.
//! `handler-sdk/conformance.toml` specifies what each path must do.

use std::time::Duration;

use outbound_sdk::history::{self, Query, States, View};
use outbound_sdk::store::{self, Item, Upload};
use outbound_sdk::{
    Action, Body, Context, Denial, Filter, Handler, PatternSet, Request, Response, Result, log,
};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(serde::Deserialize)]
struct Example {
    greeting: String,
}

impl Handler for Example {
    fn handle(&self, mut request: Request, context: &Context) -> Result<Action> {
        match &*request.path() {
            "/context" => {
                return respond_text(format!("{} {}", self.greeting, context.container_id()));
            }
            "/rewrite" => {
                request.set_url("https://other.test/moved?q=1")?;
                request.set_header("x-added", "yes")?;
                request.remove_header("x-drop");
            }
            "/inspect" => {
                let mut response = request.forward()?;
                response.set_header("x-origin-status", response.status().to_string())?;
                return Ok(response.into());
            }
            "/upper" => return stream_uppercase(request.take_body(), Response::new(200)),
            "/shout" => {
                let mut response = request.forward()?;
                return stream_uppercase(response.take_body(), response);
            }
            "/bearer" => request.inject_header("TOKEN", "authorization", "Bearer ")?,
            "/basic" => request.inject_basic("TOKEN", "me")?,
            "/query" => request.inject_query("TOKEN", "key")?,
            "/reveal" => return respond_text(context.reveal("TOKEN")?.len()),
            "/fetch" => return Ok(Request::new("GET", "https://side.test/data")?.fetch()?.into()),
            "/overreach" => {
                let fetched = Request::new("GET", "https://elsewhere.test/")?.fetch();
                return fetched
                    .map_or_else(|error| respond_text(error.code), |response| Ok(response.into()));
            }
            "/deny" => {
                return Ok(Denial::new("not-today", "try later")
                    .with_status(429)?
                    .with_header("retry-after", "7")?
                    .into());
            }
            "/refuse" => {
                return Ok(Denial::new("not-so", "no")
                    .with_reply(200, "text/plain", "a custom response")?
                    .into());
            }
            "/lock" => {
                return context
                    .set_outbound_handler("noHttp")
                    .and_then(|()| respond_text("locked"));
            }
            "/limited" => {
                let mut view = View::open()?;
                if view.count(&Query::new("seen", States::allowed()).within(MINUTE))? >= 2 {
                    return Ok(Denial::new("enough", "the limit is two requests a minute").into());
                }
                view.tag("seen", "", 1)?;
            }
            "/checked" => {
                let last = View::open()?.last(&Query::new("event:check", States::SUCCEEDED))?;
                return respond_text(last.map(|check| check.key()).unwrap_or_default());
            }
            "/selected" => {
                let series = history::select(&Filter::parse(r#"{"hosts": ["other.test"]}"#)?)?;
                return respond_text(View::open()?.count(&Query::new(&series, States::allowed()))?);
            }
            "/approve" => request.require_approval("it is a payment", Duration::ZERO, MINUTE)?,
            "/count" => {
                let before = store::get("count")?
                    .and_then(|bytes| String::from_utf8(bytes).ok()?.parse::<u64>().ok());
                let count = before.unwrap_or(0) + 1;
                return store::put("count", count.to_string()).and_then(|()| respond_text(count));
            }
            "/save" => {
                let upload = Upload::new("saved")
                    .metadata(&request.header("content-type").unwrap_or_default());
                return respond_text(upload.finish(request.take_body())?.size());
            }
            "/load" => {
                return store::find("saved")?
                    .map_or(Ok(Response::new(404).into()), |item| load(&item));
            }
            "/forget" => {
                store::delete("saved", None)?;
                return respond_text(
                    store::scan("", "", 1000)?.iter().map(Item::key).collect::<Vec<_>>().join(","),
                );
            }
            "/match" => {
                return respond_text(if PatternSet::parse(["*.inner.test"])?.matches(&request) {
                    "yes"
                } else {
                    "no"
                });
            }
            "/log" => log::info("hello from the handler"),
            "/crash" => explode(),
            _ => {}
        }
        Ok(Action::Forward(request))
    }
}

fn respond_text(text: impl ToString) -> Result<Action> {
    Ok(Response::text(200, text.to_string())?.into())
}

fn stream_uppercase(body: Option<Body>, response: Response) -> Result<Action> {
    let (mut body, mut writer) = (body.unwrap_or_else(|| "".into()), response.stream());
    while let Some(chunk) = body.read()? {
        writer.write(chunk.to_ascii_uppercase())?;
    }
    writer.finish().map(|()| Action::Done)
}

fn load(item: &Item) -> Result<Action> {
    let mut response = Response::new(200);
    response.set_header("content-type", item.metadata())?;
    response.set_body(item.body());
    Ok(response.into())
}

#[inline(never)]
fn explode() {
    panic!("this handler crashes on purpose");
}

outbound_sdk::export!(Example);
