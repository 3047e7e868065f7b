//! Sends random exchanges to an origin, both directly and through a handler, and compares them.
//!
//! Set `DIFFERENTIAL_SEED` and `DIFFERENTIAL_ROUNDS` to try different or more exchanges.

mod case;
mod client;
mod closing;
pub mod coding;
mod compare;
mod generate;
mod http1;
mod http2;
mod nginx;
mod origin;
mod route;

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Map, json};

use self::case::{Case, Seen};
use self::client::{Client, Proxy};
use self::compare::Difference;
use self::origin::Origin;
use self::route::{Route, SECRET};
use crate::lab::Lab;
use crate::lab::origin::RUNTIME;

/// Long enough that only a hang reaches it.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Finding {
    route: Route,
    round: u64,
    case: Case,
    differences: Vec<Difference>,
}

#[test]
fn random_exchanges_are_the_same_through_the_proxy_as_directly() {
    let (seed, rounds) = (setting("DIFFERENTIAL_SEED", 1), setting("DIFFERENTIAL_ROUNDS", 20));
    let lab = Lab::with_probe();
    let origins: Vec<_> = Route::all().map(Origin::start).collect();
    for origin in &origins {
        lab.route(&origin.route.host(), origin.address);
    }
    let server = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    let rules: Map<_, _> = Route::all().map(|route| (route.host(), route.binding())).collect();
    let hosts: Vec<_> = Route::all().filter(|route| route.has_secret).map(Route::host).collect();
    let secret =
        json!({"value": SECRET, "hosts": hosts, "allowPlaintext": true, "otherCredentials": true});
    let container = json!({"policy": {"outboundByHost": rules}, "secrets": {"TOKEN": secret}});
    let proxy = Proxy {
        address: server.proxy,
        credential: server.register("box", container).headers,
        ca: server.get("/containers/box")["caPem"].as_str().unwrap().to_owned(),
    };

    let mut rng = Rng::with_seed(seed);
    let runs: Vec<_> = origins
        .into_iter()
        .map(|origin| RUNTIME.spawn(run(origin, proxy.clone(), rng.fork(), rounds)))
        .collect();
    let findings: Vec<_> =
        runs.into_iter().flat_map(|run| RUNTIME.block_on(run).unwrap()).collect();
    assert!(findings.is_empty(), "with DIFFERENTIAL_SEED={seed}, {}", report(&findings));
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

async fn run(origin: Origin, proxy: Proxy, mut rng: Rng, rounds: u64) -> Vec<Finding> {
    let route = origin.route;
    let (mut direct, mut through) = (Client::direct(&origin), Client::through(proxy, route));
    let (mut findings, mut reused) = (Vec::new(), 0);
    for round in 0..rounds {
        let case = generate::case(&mut rng, route);
        let expected = observe(&mut direct, &origin, &case).await.unwrap_or_else(|error| {
            panic!("round {round} of {route} fails without the host: {error:#}\n{case:#?}")
        });
        let before = origin.connections() + through.connections;
        let actual = observe(&mut through, &origin, &case).await;
        reused += u64::from(origin.connections() + through.connections == before);
        let has_hung =
            actual.as_ref().is_err_and(|error| error.is::<tokio::time::error::Elapsed>());
        let differences = compare::differences(route, expected, actual);
        if !differences.is_empty() {
            findings.push(Finding { route, round, case, differences });
        }
        if has_hung {
            break;
        }
    }
    assert!(reused >= rounds / 10 || !findings.is_empty(), "{route} hardly reuses connections");
    findings
}

async fn observe(client: &mut Client, origin: &Origin, case: &Case) -> Result<Seen> {
    let mut arrival = origin.expect(case);
    let (interim, response) = tokio::time::timeout(TIMEOUT, client.exchange(case)).await??;
    let request = arrival.try_recv().with_context(|| {
        format!("the origin got no whole request, and the client got {response:?}")
    })?;
    Ok(Seen { request, interim, response })
}

/// Describes the first case in full, and then one example of each kind of difference.
fn report(findings: &[Finding]) -> String {
    let (mut text, mut kinds) = (format!("{} cases differ.", findings.len()), HashSet::new());
    for Finding { route, round, case, differences } in findings {
        for Difference { kind, detail } in differences {
            if kinds.insert((kind, route.client, route.origin)) {
                let (request, response) = (&case.request.message.line, &case.response.message.line);
                writeln!(text, "\n{kind}: {detail}\n  in round {round} of {route}").unwrap();
                match kinds.len() {
                    1 => writeln!(text, "{case:#?}").unwrap(),
                    _ => writeln!(text, "  {request:?}, {response:?}").unwrap(),
                }
            }
        }
    }
    text
}
