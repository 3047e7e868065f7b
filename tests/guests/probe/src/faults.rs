//! Deliberate handler faults.

use std::cell::RefCell;
use std::hint::black_box;

use outbound_sdk::{Action, Body, Request, Response, Result};

thread_local! {
    static STASH: RefCell<Option<Request>> = const { RefCell::new(None) };
}

pub fn trigger(fault: &str, mut request: Request) -> Result<Action> {
    let megabyte = || black_box(vec![b'x'; 1 << 20]);
    match fault {
        "spin" => loop {
            black_box(());
        },
        "recurse" => crate::respond_text(recurse(0)),
        "allocate" => loop {
            std::mem::forget(megabyte());
        },
        "leak" => {
            std::mem::forget(megabyte());
            crate::respond_text("leaked")
        }
        "hoard-bodies" => loop {
            std::mem::forget(Body::from(megabyte()));
        },
        "hoard-handles" => loop {
            std::mem::forget(Response::new(200));
        },
        "hoard-headers" => loop {
            request.append_header("x-junk", megabyte())?;
        },
        "deadlock" => {
            let (mut body, _writer) = Body::pipe();
            crate::respond_text(body.read()?.is_some())
        }
        "stash" => match STASH.replace(Some(request)) {
            Some(earlier) => Ok(Action::Forward(earlier)),
            None => crate::respond_text("stashed"),
        },
        "view-spin" | "view-wait" => {
            let _view = outbound_sdk::history::View::open()?;
            trigger(if fault == "view-spin" { "spin" } else { "deadlock" }, request)
        }
        "done" => Ok(Action::Done),
        "cut" => {
            Response::new(200).stream().write("half")?;
            Ok(Action::Done)
        }
        _ => panic!("an internal detail"),
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}
