//! Uses every import, by the request's path. `sdks/conformance.toml` says what each path must do.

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
            "/context" => return say(format!("{} {}", self.greeting, context.container_id())),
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
            "/upper" => return shout(request.take_body(), Response::new(200)),
            "/shout" => {
                let mut response = request.forward()?;
                return shout(response.take_body(), response);
            }
            "/bearer" => request.inject_header("TOKEN", "authorization", "Bearer ")?,
            "/basic" => request.inject_basic("TOKEN", "me")?,
            "/query" => request.inject_query("TOKEN", "key")?,
            "/reveal" => return say(context.reveal("TOKEN")?.len()),
            "/fetch" => return Ok(Request::new("GET", "https://side.test/data")?.fetch()?.into()),
            "/overreach" => {
                let fetched = Request::new("GET", "https://elsewhere.test/")?.fetch();
                return fetched
                    .map_or_else(|error| say(error.code), |response| Ok(response.into()));
            }
            "/deny" => {
                return Ok(Denial::new("not-today", "try later")
                    .with_status(429)?
                    .with_header("retry-after", "7")?
                    .into());
            }
            "/refuse" => {
                return Ok(Denial::new("not-so", "no")
                    .with_reply(200, "text/plain", "in its own words")?
                    .into());
            }
            "/lock" => return context.set_outbound_handler("noHttp").and_then(|()| say("locked")),
            "/limited" => {
                let mut view = View::open()?;
                if view.count(&Query::new("seen", States::allowed()).within(MINUTE))? >= 2 {
                    return Ok(Denial::new("enough", "two a minute").into());
                }
                view.tag("seen", "", 1)?;
            }
            "/checked" => {
                let last = View::open()?.last(&Query::new("event:check", States::SUCCEEDED))?;
                return say(last.map(|check| check.key()).unwrap_or_default());
            }
            "/selected" => {
                let series = history::select(&Filter::parse(r#"{"hosts": ["other.test"]}"#)?)?;
                return say(View::open()?.count(&Query::new(&series, States::allowed()))?);
            }
            "/approve" => request.require_approval("it pays", Duration::ZERO, MINUTE)?,
            "/count" => {
                let before = store::get("count")?
                    .and_then(|bytes| String::from_utf8(bytes).ok()?.parse::<u64>().ok());
                let count = before.unwrap_or(0) + 1;
                return store::put("count", count.to_string()).and_then(|()| say(count));
            }
            "/save" => {
                let upload = Upload::new("saved")
                    .metadata(&request.header("content-type").unwrap_or_default());
                return say(upload.finish(request.take_body())?.size());
            }
            "/load" => {
                return store::find("saved")?
                    .map_or(Ok(Response::new(404).into()), |item| load(&item));
            }
            "/forget" => {
                store::delete("saved", None)?;
                return say(store::scan("", "", 1000)?
                    .iter()
                    .map(Item::key)
                    .collect::<Vec<_>>()
                    .join(","));
            }
            "/match" => {
                return say(if PatternSet::parse(["*.inner.test"])?.matches(&request) {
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

fn say(text: impl ToString) -> Result<Action> {
    Ok(Response::text(200, text.to_string())?.into())
}

fn shout(body: Option<Body>, response: Response) -> Result<Action> {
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
    panic!("it was asked for");
}

outbound_sdk::export!(Example);
