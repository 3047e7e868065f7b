//! A server with the guarded container `box`, and one origin for every name.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::lab::client::{RawClient, Received};
use crate::lab::origin::Gate;
use crate::lab::server::{Server, address_after, connect};
use crate::lab::{ALL_PROTOCOLS, Lab, Origin, Request, eventually, reply};

const FLAGS: &[&str] = &["--listen", "127.0.0.1:0"];

/// In its methods, a `line` is `METHOD URL` or `METHOD URL BODY`.
pub struct GuardFixture {
    pub server: Server,
    /// Echoes the body. With `slow` in the query it waits for the gate, and with `fail` it answers
    /// 500.
    pub origin: Origin,
    pub gate: Gate,
    pub lab: Lab,
}

impl GuardFixture {
    pub fn new(guards: &[Value]) -> Self {
        Self::in_lab(Lab::new(), guards)
    }

    pub fn in_lab(lab: Lab, guards: &[Value]) -> Self {
        let gate = Gate::default();
        let origin_gate = gate.clone();
        let origin = lab.origin_with("*.test", ALL_PROTOCOLS, move |request: Request| {
            let gate = origin_gate.clone();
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
        let server = lab.serve_with(FLAGS);
        server.call("PUT /containers/box", registration(guards));
        Self { server, origin, gate, lab }
    }

    /// Kills the server with SIGKILL, and starts a new one on the same state.
    pub fn crash(self) -> Self {
        drop(self.server);
        Self { server: self.lab.serve_with(FLAGS), ..self }
    }

    pub fn bind(&self, guards: &[Value]) {
        self.server.call("PUT /containers/box/guards", json!(guards));
    }

    pub fn connect(&self) -> RawClient {
        self.server.connect_as("box")
    }

    pub fn arrived(&self) -> usize {
        self.origin.seen().len()
    }

    pub fn send(&self, line: &str) -> Received {
        self.start(line).receive().unwrap()
    }

    /// Sends a request without waiting for the response.
    pub fn start(&self, line: &str) -> RawClient {
        let mut client = self.connect();
        write(&mut client, line).unwrap();
        client
    }

    /// Returns once the origin has the request.
    #[track_caller]
    pub fn start_at_origin(&self, line: &str) -> RawClient {
        let (before, client) = (self.arrived(), self.start(line));
        eventually(|| self.arrived() > before, || line.into());
        client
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

    /// Sends `line` on `count` connections at once, and returns a [`tally`] of the outcomes.
    pub fn race(&self, count: usize, line: &str) -> String {
        tally(self.race_all(&vec![line; count]).iter().map(Received::outcome))
    }

    /// If any line has `slow`, the gate opens once every request has been answered or has reached
    /// the origin.
    pub fn race_all(&self, lines: &[impl AsRef<str> + Sync]) -> Vec<Received> {
        let (start, before) = (&Barrier::new(lines.len()), self.arrived());
        let clients: Vec<_> = lines.iter().map(|line| (line.as_ref(), self.connect())).collect();
        std::thread::scope(|scope| {
            let racers = clients.into_iter().map(|(line, mut client)| {
                scope.spawn(move || {
                    start.wait();
                    exchange(&mut client, line).unwrap()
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

    /// Repeats each line on its own connection, and crashes the server after `answers` responses.
    pub fn crash_under_load(self, lines: &[impl AsRef<str> + Sync], answers: usize) -> Self {
        let answered = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for line in lines {
                let mut client = self.connect();
                scope.spawn(move || {
                    for _ in (0..10_000).map_while(|_| exchange(&mut client, line.as_ref()).ok()) {
                        answered.fetch_add(1, SeqCst);
                    }
                });
            }
            eventually(|| answered.load(SeqCst) >= answers, || "the load".into());
            self.crash()
        })
    }

    /// Reports an event as a trusted source.
    #[track_caller]
    pub fn report(&self, event: Value) {
        self.server.call("POST /containers/box/events", event);
    }

    /// Requests an action as the workload, and reports that it succeeded.
    #[track_caller]
    pub fn report_as_workload(&self, action: Value) {
        let verdict = self.send(&format!("POST http://outbound.internal/actions {action}")).json();
        assert_eq!(verdict["allowed"], true, "{verdict}");
        let (id, outcome) = (verdict["id"].as_str().unwrap(), json!({"state": "succeeded"}));
        let response = self.send(&format!("PUT http://outbound.internal/outcomes/{id} {outcome}"));
        assert_eq!(response.status, 204);
    }

    /// Sends a request that needs approval, and returns the ID of the pending approval.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        let refused = self.denies(line, "403 approval-required");
        let (_, rest) = refused.body.split_once("ask for approval ").unwrap();
        rest.split(' ').next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn decide(&self, id: &str, decision: &str) {
        self.server.call(&format!("POST /approvals/{id}"), json!({"decision": decision}));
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
        let list = || self.server.get("/approvals?state=pending")["items"].take();
        eventually(|| list().as_array().unwrap().len() == 1, || format!("one in {}", list()));
        list()[0]["id"].as_str().unwrap().to_owned()
    }

    pub fn state_of(&self, id: &str) -> Value {
        self.server.get(&format!("/approvals/{id}"))["state"].take()
    }

    /// A connection to the API with a new token.
    pub fn api_as(&self, name: &str, scope: &str) -> RawClient {
        let made = self.server.call("POST /tokens", json!({"name": name, "scope": scope}));
        connect(
            address_after(&self.server.startup_log, "API on http://"),
            format!("Authorization: Bearer {}\r\n", made["token"].as_str().unwrap()),
        )
    }
}

pub fn registration(guards: &[Value]) -> Value {
    json!({"policy": {"enableInternet": true, "tunnels": ["db.test:5432"], "guards": guards}})
}

pub fn exchange(client: &mut RawClient, line: &str) -> std::io::Result<Received> {
    write(client, line)?;
    client.receive()
}

fn write(client: &mut RawClient, line: &str) -> std::io::Result<()> {
    let (head, body) = match line.match_indices(' ').nth(1) {
        Some((space, _)) => (&line[..space], &line[space + 1..]),
        None => (line, ""),
    };
    let kind = if body.starts_with('{') { "Content-Type: application/json\r\n" } else { "" };
    client.send_head(head, &format!("{kind}Content-Length: {}\r\n", body.len()))?;
    client.send(body.as_bytes())
}

/// Counts outcomes, as in `2 of 200, 1 of 403 tainted`.
pub fn tally(outcomes: impl IntoIterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    outcomes.into_iter().for_each(|outcome| *counts.entry(outcome).or_default() += 1);
    let counts = counts.iter().map(|(outcome, count)| format!("{count} of {outcome}"));
    counts.collect::<Vec<_>>().join(", ")
}
