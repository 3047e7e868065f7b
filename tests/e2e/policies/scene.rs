//! A host with the guarded container `box`, and one origin for every name.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::lab::host::{Host, address_after, connect};
use crate::lab::origin::Gate;
use crate::lab::wire::{Received, Wire};
use crate::lab::{BOTH, Lab, Origin, Request, eventually, reply};

const FLAGS: &[&str] = &["--listen", "127.0.0.1:0"];

/// A `line` is a method and a URL, and then perhaps a space and a body.
pub struct Scene {
    pub host: Host,
    /// It echoes the body. With `slow` in the query it waits for the gate, and with `fail` its status is 500.
    pub origin: Origin,
    pub gate: Gate,
    pub lab: Lab,
}

impl Scene {
    pub fn new(guards: &[Value]) -> Self {
        Self::in_lab(Lab::new(), guards)
    }

    pub fn in_lab(lab: Lab, guards: &[Value]) -> Self {
        let gate = Gate::default();
        let shared = gate.clone();
        let origin = lab.origin_with("*.test", BOTH, move |request: Request| {
            let gate = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let query = head.uri.query().unwrap_or_default();
                let mut response = reply(body.collect().await.unwrap_or_default().to_bytes());
                if query.contains("slow") {
                    gate.opened().await;
                }
                if query.contains("fail") {
                    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                }
                response
            }
        });
        let host = lab.serve_with(FLAGS);
        host.call("PUT /containers/box", registration(guards));
        Self { host, origin, gate, lab }
    }

    /// `kill -9`, and a new host on the same state.
    pub fn crash(self) -> Self {
        drop(self.host);
        Self { host: self.lab.serve_with(FLAGS), ..self }
    }

    pub fn bind(&self, guards: &[Value]) {
        self.host.call("PUT /containers/box/guards", json!(guards));
    }

    pub fn connect(&self) -> Wire {
        self.host.connect_as("box")
    }

    pub fn arrived(&self) -> usize {
        self.origin.seen().len()
    }

    pub fn send(&self, line: &str) -> Received {
        self.start(line).receive().unwrap()
    }

    /// Does not wait for the answer.
    pub fn start(&self, line: &str) -> Wire {
        let mut wire = self.connect();
        write(&mut wire, line).unwrap();
        wire
    }

    /// Returns once the origin has the request.
    #[track_caller]
    pub fn start_at_origin(&self, line: &str) -> Wire {
        let (before, wire) = (self.arrived(), self.start(line));
        eventually(|| self.arrived() > before, || line.into());
        wire
    }

    #[track_caller]
    pub fn passes(&self, line: &str) -> Received {
        self.expect(line, if line.contains("?fail") { "500" } else { "200" }, 1)
    }

    #[track_caller]
    pub fn denies(&self, line: &str, outcome: &str) -> Received {
        self.expect(line, outcome, 0)
    }

    #[track_caller]
    fn expect(&self, line: &str, outcome: &str, arrivals: usize) -> Received {
        let (before, received) = (self.arrived(), self.send(line));
        assert_eq!(
            (&*received.outcome(), self.arrived() - before),
            (outcome, arrivals),
            "{line:.80}: {:.400}",
            received.body
        );
        received
    }

    /// Sends `line` on `count` connections at once, and says how many had which outcome.
    pub fn race(&self, count: usize, line: &str) -> String {
        tally(self.race_all(&vec![line; count]).iter().map(Received::outcome))
    }

    /// If any is `slow`, the gate opens once each has been answered or has reached the origin.
    pub fn race_all(&self, lines: &[impl AsRef<str> + Sync]) -> Vec<Received> {
        let (start, before) = (&Barrier::new(lines.len()), self.arrived());
        let wires: Vec<_> = lines.iter().map(|line| (line.as_ref(), self.connect())).collect();
        std::thread::scope(|scope| {
            let racers = wires.into_iter().map(|(line, mut wire)| {
                scope.spawn(move || {
                    start.wait();
                    exchange(&mut wire, line).unwrap()
                })
            });
            let racers: Vec<_> = racers.collect();
            if lines.iter().any(|line| line.as_ref().contains("slow")) {
                let answered = || racers.iter().filter(|racer| racer.is_finished()).count();
                eventually(
                    || answered() + self.arrived() - before >= lines.len(),
                    || "every request to be decided".into(),
                );
                self.gate.open();
            }
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        })
    }

    /// Repeats each line on a connection of its own, and crashes once `answers` have come.
    pub fn crash_under_load(self, lines: &[impl AsRef<str> + Sync], answers: usize) -> Self {
        let answered = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for line in lines {
                let mut wire = self.connect();
                scope.spawn(move || {
                    for _ in (0..10_000).map_while(|_| exchange(&mut wire, line.as_ref()).ok()) {
                        answered.fetch_add(1, SeqCst);
                    }
                });
            }
            eventually(|| answered.load(SeqCst) >= answers, || "the load".into());
            self.crash()
        })
    }

    /// From a trusted source.
    #[track_caller]
    pub fn report(&self, event: Value) {
        self.host.call("POST /containers/box/events", event);
    }

    /// Has the workload ask about an action of its own, and say that it succeeded.
    #[track_caller]
    pub fn claim(&self, action: Value) {
        let verdict = self.send(&format!("POST http://outbound.internal/actions {action}")).json();
        assert_eq!(verdict["allowed"], true, "{verdict}");
        let (id, outcome) = (verdict["id"].as_str().unwrap(), json!({"state": "succeeded"}));
        let told = self.send(&format!("PUT http://outbound.internal/outcomes/{id} {outcome}"));
        assert_eq!(told.status, 204);
    }

    /// Sends a request that lacks an approval, and returns the ID of the one that it asks for.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        let refused = self.denies(line, "403 approval-required");
        let (_, rest) = refused.body.split_once("ask for approval ").unwrap();
        rest.split(' ').next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn decide(&self, id: &str, decision: &str) {
        self.host.call(&format!("POST /approvals/{id}"), json!({"decision": decision}));
    }

    #[track_caller]
    pub fn approve(&self, line: &str) -> String {
        let id = self.ask(line);
        self.decide(&id, "grant");
        id
    }

    /// Waits until exactly one approval is pending, and returns its ID.
    #[track_caller]
    pub fn pending(&self) -> String {
        let list = || self.host.get("/approvals?state=pending")["items"].take();
        eventually(|| list().as_array().unwrap().len() == 1, || format!("one in {}", list()));
        list()[0]["id"].as_str().unwrap().to_owned()
    }

    pub fn state_of(&self, id: &str) -> Value {
        self.host.get(&format!("/approvals/{id}"))["state"].take()
    }

    /// A connection to the API with a new token.
    pub fn api_as(&self, name: &str, scope: &str) -> Wire {
        let made = self.host.call("POST /tokens", json!({"name": name, "scope": scope}));
        connect(
            address_after(&self.host.greeting, "API on http://"),
            format!("Authorization: Bearer {}\r\n", made["token"].as_str().unwrap()),
        )
    }
}

pub fn registration(guards: &[Value]) -> Value {
    json!({"policy": {"enableInternet": true, "tunnels": ["db.test:5432"], "guards": guards}})
}

pub fn exchange(wire: &mut Wire, line: &str) -> std::io::Result<Received> {
    write(wire, line)?;
    wire.receive()
}

fn write(wire: &mut Wire, line: &str) -> std::io::Result<()> {
    let (head, body) = match line.match_indices(' ').nth(1) {
        Some((space, _)) => (&line[..space], &line[space + 1..]),
        None => (line, ""),
    };
    let kind = if body.starts_with('{') { "Content-Type: application/json\r\n" } else { "" };
    wire.send_head(head, &format!("{kind}Content-Length: {}\r\n", body.len()))?;
    wire.send(body.as_bytes())
}

/// As in `2 of 200, 1 of 403 tainted`.
pub fn tally(outcomes: impl IntoIterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    outcomes.into_iter().for_each(|outcome| *counts.entry(outcome).or_default() += 1);
    let counts = counts.iter().map(|(outcome, count)| format!("{count} of {outcome}"));
    counts.collect::<Vec<_>>().join(", ")
}
