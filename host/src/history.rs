//! The record of what a container was refused.

use outbound_message::{Code, Problem};
use outbound_policy::Destination;
use parking_lot::Mutex;

/// Distinct entries that are kept. A workload can invent hosts without end.
const CAPACITY: usize = 256;

#[derive(Default)]
pub struct History(Mutex<Refusals>);

#[derive(Clone, Default)]
pub struct Refusals {
    /// In the order in which each first happened.
    pub entries: Vec<Refusal>,
    /// Requests that found no room in `entries`.
    pub others: u64,
}

/// The requests that met one code at one destination.
#[derive(Clone)]
pub struct Refusal {
    pub verdict: Verdict,
    pub destination: Destination,
    /// The first of them.
    pub problem: Problem,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Denied,
    Failed,
    /// A guard in observe mode would have denied it.
    Observed,
}

impl History {
    /// Records that a request for `destination` was denied or failed.
    pub fn refused(&self, destination: &Destination, problem: &Problem) {
        self.record(
            if Code::is_denial(problem.kind) { Verdict::Denied } else { Verdict::Failed },
            destination,
            problem,
        );
    }

    pub fn observed(&self, destination: &Destination, problem: &Problem) {
        self.record(Verdict::Observed, destination, problem);
    }

    pub fn refusals(&self) -> Refusals {
        self.0.lock().clone()
    }

    fn record(&self, verdict: Verdict, destination: &Destination, problem: &Problem) {
        let destination = problem.destination.as_ref().unwrap_or(destination);
        let Refusals { entries, others } = &mut *self.0.lock();
        let same = |entry: &Refusal| {
            entry.verdict == verdict
                && entry.problem.code == problem.code
                && entry.destination == *destination
        };
        match entries.iter().position(same) {
            Some(at) => entries[at].count += 1,
            None if entries.len() == CAPACITY => *others += 1,
            None => {
                let mut problem = problem.clone();
                problem.headers = Vec::new();
                entries.push(Refusal {
                    verdict,
                    destination: destination.clone(),
                    problem,
                    count: 1,
                });
            }
        }
    }
}
