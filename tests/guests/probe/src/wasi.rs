//! Calls WASI in the ways that the runtimes of other languages do.

use outbound_sdk::{Action, Result};
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};
use wasip2::sockets::network::IpAddressFamily;

use crate::respond_text;

pub fn run(task: &str, arg: &str) -> Result<Action> {
    match task {
        "wasi-sleep" => {
            wasip2::clocks::monotonic_clock::subscribe_duration(
                arg.parse::<u64>().unwrap_or(0) * 1_000_000,
            )
            .block();
            respond_text("slept")
        }
        "wasi-print" => respond_text(
            wasip2::cli::stdout::get_stdout().blocking_write_and_flush(arg.as_bytes()).is_ok(),
        ),
        "wasi-fetch" => respond_text(fetch(arg).unwrap_or_default()),
        _ => respond_text(format_args!(
            "variables={} directories={} socket={}",
            wasip2::cli::environment::get_environment().len(),
            wasip2::filesystem::preopens::get_directories().len(),
            wasip2::sockets::tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).is_ok(),
        )),
    }
}

fn fetch(authority: &str) -> Option<String> {
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Https)).ok()?;
    request.set_authority(Some(authority)).ok()?;
    request.set_path_with_query(Some("/side")).ok()?;
    let pending = wasip2::http::outgoing_handler::handle(request, None).ok()?;
    pending.subscribe().block();
    Some(
        pending
            .get()?
            .ok()?
            .map_or_else(|error| error.to_string(), |response| response.status().to_string()),
    )
}
