//! Summarizes a container's denied and failed requests for the user who ran it.

use std::collections::BTreeSet;

use outbound_message::{Code, Problem};
use outbound_policy::Destination;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The most distinct entries to keep, since a workload can request any number of hosts.
const CAPACITY: usize = 256;
const MESSAGE_LENGTH: usize = 240;

#[derive(Default)]
pub struct RefusalTally(Mutex<Refusals>);

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Refusals {
    /// In order of first occurrence.
    pub entries: Vec<Refusal>,
    /// The number of requests that did not fit in `entries`.
    pub others: u64,
    /// The destinations that were used as a proxy, each as `host:port`.
    #[serde(default)]
    pub proxies: BTreeSet<String>,
}

/// The requests to one destination that got the same error code.
#[derive(Clone, Deserialize, Serialize)]
pub struct Refusal {
    pub verdict: RefusalKind,
    pub host: String,
    pub port: u16,
    pub code: String,
    /// Whether a handler chose the code.
    pub by_handler: bool,
    /// The message of the first of these requests.
    pub message: String,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum RefusalKind {
    Denied,
    Failed,
    /// A guard in observe mode would have denied the request.
    Observed,
}

impl RefusalTally {
    /// Records that a request for `destination` was denied or failed.
    pub fn refused(&self, destination: &Destination, problem: &Problem) {
        self.record(
            if problem.kind.is_denial() { RefusalKind::Denied } else { RefusalKind::Failed },
            destination,
            problem,
        );
    }

    pub fn observed(&self, destination: &Destination, problem: &Problem) {
        self.record(RefusalKind::Observed, destination, problem);
    }

    pub fn note_proxy(&self, destination: &Destination) {
        let proxies = &mut self.0.lock().proxies;
        if proxies.len() < CAPACITY {
            proxies.insert(destination.to_string());
        }
    }

    pub fn list(&self) -> Refusals {
        self.0.lock().clone()
    }

    fn record(&self, verdict: RefusalKind, destination: &Destination, problem: &Problem) {
        let destination = problem.destination.as_ref().unwrap_or(destination);
        let (host, port) = (destination.host.to_string(), destination.port);
        let Refusals { entries, others, .. } = &mut *self.0.lock();
        let same = |entry: &Refusal| {
            (entry.verdict, entry.port, &entry.host, &*entry.code)
                == (verdict, port, &host, &*problem.code)
        };
        match entries.iter().position(same) {
            Some(at) => entries[at].count += 1,
            None if entries.len() == CAPACITY => *others += 1,
            None => entries.push(Refusal {
                verdict,
                host,
                port,
                code: problem.code.to_string(),
                by_handler: problem.kind == Code::Denied,
                message: problem.message[..problem.message.floor_char_boundary(MESSAGE_LENGTH)]
                    .to_owned(),
                count: 1,
            }),
        }
    }
}
