//! Implements the exports of the WIT world for a [`Handler`].

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Once;

use crate::bindings::outbound::handler::{http, invocation};
use crate::{Action, Context, Error, Handler, Request, Result, bindings, log};

/// The most bindings whose parsed params an instance caches. A full cache is cleared.
const MAX_CACHED_PARAMS: usize = 1024;

thread_local! {
    static PARSED: RefCell<BTreeMap<u64, Rc<dyn Any>>> = const { RefCell::new(BTreeMap::new()) };
}

pub struct Exported<H>(PhantomData<H>);

impl<H: Handler> bindings::Guest for Exported<H> {
    fn handle(request: http::Request, context: invocation::Context) -> Result<http::Action> {
        static LOG_PANICS: Once = Once::new();
        LOG_PANICS.call_once(|| std::panic::set_hook(Box::new(|panic| log::error(panic))));

        let handler = for_binding::<H>(&context)?;
        Ok(match handler.handle(Request(request), &Context(context))? {
            Action::Forward(request) => http::Action::Forward(request.0),
            Action::Respond(response) => http::Action::Respond(response.0),
            Action::Deny(denial) => http::Action::Deny(denial.0),
            Action::Done => http::Action::Done,
        })
    }

    fn check_params(params: String) -> Result<(), String> {
        parse::<H>(&params).map(drop)
    }
}

fn for_binding<H: Handler>(context: &invocation::Context) -> Result<Rc<H>> {
    let id = context.params_id();
    if let Some(handler) = PARSED.with_borrow(|parsed| parsed.get(&id)?.clone().downcast().ok()) {
        return Ok(handler);
    }
    let handler =
        Rc::new(parse::<H>(&context.params()).map_err(|why| Error::new("bad-params", why))?);
    PARSED.with_borrow_mut(|parsed| {
        if parsed.len() == MAX_CACHED_PARAMS {
            parsed.clear();
        }
        parsed.insert(id, handler.clone());
    });
    Ok(handler)
}

fn parse<H: Handler>(params: &str) -> Result<H, String> {
    let handler: H = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(
        params,
    ))
    .map_err(|error| {
        // Drop the line and column: they refer to JSON that the server generated.
        let message = error.inner().to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        match error.path().iter().next() {
            Some(_) => format!("{}: {message}", error.path()),
            None => message.to_owned(),
        }
    })?;
    handler.check().map(|()| handler)
}
