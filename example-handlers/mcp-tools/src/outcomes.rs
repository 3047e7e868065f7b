//! Records in the history the outcomes that a response reports, for its own calls and for tasks
//! that earlier calls started.

use outbound_sdk::Result;
use outbound_sdk::history::{self, Outcome};
use serde_json::value::RawValue;

use crate::message::Message;
use crate::reply::{Answer, Ending, Reply, read};

/// The ID that refers to the current request in `history::defer` and `history::report`.
const CURRENT: &str = "";

pub struct Outcomes<'a> {
    url: String,
    requests: &'a [Message],
    endings: Vec<Ending>,
}

impl<'a> Outcomes<'a> {
    /// Marks the calls as pending. Their outcome becomes unknown if no result arrives.
    pub fn expect(url: String, requests: &'a [Message]) -> Result<Self> {
        let outcomes = Self { url, requests, endings: Vec::new() };
        if outcomes.has_calls() {
            history::defer(CURRENT)?;
        }
        Ok(outcomes)
    }

    pub fn record(&mut self, message: &RawValue) -> Result<()> {
        let Some(reply) = read::<Reply>(Some(message)) else { return Ok(()) };
        // In a batch, another request could have the poll's ID.
        let single = self.requests.first().filter(|_| self.requests.len() == 1);
        if let Some((task, ending)) = reply.ended_task(single.and_then(|only| only.poll.as_ref())) {
            return history::report(&self.id_of(&task), outcome(ending));
        }
        let ending = match reply.answer().filter(|_| self.has_calls()) {
            None => return Ok(()),
            Some(Answer::Ended(ending)) => ending,
            Some(Answer::Task(task))
                if single.is_some() && history::defer(&self.id_of(&task)).is_ok() =>
            {
                return Ok(());
            }
            Some(_) => Ending::Unknown,
        };
        let expected = self.requests.iter().filter(|request| request.id.is_some()).count();
        if self.endings.len() < expected {
            self.endings.push(ending);
            if self.endings.len() == expected {
                let agree = self.endings.iter().all(|other| *other == ending);
                history::report(CURRENT, outcome(if agree { ending } else { Ending::Unknown }))?;
            }
        }
        Ok(())
    }

    fn has_calls(&self) -> bool {
        self.requests.iter().any(|request| request.tool.is_some())
    }

    /// The ID includes the URL, so that one MCP server cannot settle another server's task.
    fn id_of(&self, task: &str) -> String {
        format!("{} {task}", self.url)
    }
}

fn outcome(ending: Ending) -> Outcome {
    match ending {
        Ending::Succeeded => Outcome::Succeeded,
        Ending::Failed => Outcome::Failed,
        Ending::Unknown => Outcome::Unknown,
    }
}
