//! Determines the outcome of a tool call from an MCP server's message. `outbound mcp` compiles this
//! file too, through a symlink.
//!
//! Both forms of tasks are supported: protocol version 2025-11-25, and the later extension.

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Succeeded,
    Failed,
    Unknown,
}

/// A server's response to a call.
pub enum Answer<'a> {
    Ended(Ending),
    /// The call continues as the task with this ID.
    Task(String),
    /// The client must call again with this state.
    InputRequired(Option<&'a RawValue>),
}

/// A client's request about a task.
pub struct Poll {
    task: String,
    /// Whether the response carries the call's result, as opposed to the task's status.
    wants_result: bool,
}

#[derive(Deserialize)]
pub struct Reply<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// The members of a result or a task. They are untyped, because a server may use these names for
/// other purposes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Members<'a> {
    #[serde(borrow)]
    result_type: Option<&'a RawValue>,
    is_error: Option<&'a RawValue>,
    request_state: Option<&'a RawValue>,
    task: Option<&'a RawValue>,
    task_id: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Error {
    code: i64,
}

impl Poll {
    pub fn of(method: &str, task: Option<&RawValue>) -> Option<Self> {
        let task = read(task)
            .filter(|_| matches!(method, "tasks/get" | "tasks/result" | "tasks/cancel"))?;
        Some(Self { task, wants_result: method == "tasks/result" })
    }
}

impl<'a> Reply<'a> {
    /// Returns `None` if this message is a request or a notification.
    pub fn answer(&self) -> Option<Answer<'a>> {
        if self.method.is_some() {
            return None;
        } else if self.error.is_some() {
            return Some(Answer::Ended(Ending::Failed));
        }
        let Some(result) = read::<Members>(self.result) else {
            return Some(Answer::Ended(Ending::Unknown));
        };
        let task = match read::<String>(result.result_type).as_deref() {
            Some("input_required") => return Some(Answer::InputRequired(result.request_state)),
            Some("task") => result,
            _ => match read::<Members>(result.task).filter(|task| task.task_id.is_some()) {
                Some(task) => task,
                None => return Some(Answer::Ended(result.ending_of_result())),
            },
        };
        Some(match (task.ending_of_task(), read(task.task_id)) {
            (None, Some(id)) => Answer::Task(id),
            (ending, _) => Answer::Ended(ending.unwrap_or(Ending::Unknown)),
        })
    }

    /// Returns the task that this message reports as ended. Pass `poll` if the message responds to
    /// one.
    pub fn ended_task(&self, poll: Option<&Poll>) -> Option<(String, Ending)> {
        match (self.method.as_deref(), poll) {
            (Some("notifications/tasks" | "notifications/tasks/status"), _) => {
                let task: Members = read(self.params)?;
                read(task.task_id).zip(task.ending_of_task())
            }
            (None, Some(Poll { task, wants_result: false })) => {
                Some((task.clone(), read::<Members>(self.result)?.ending_of_task()?))
            }
            (None, Some(Poll { task, wants_result: true })) => {
                let ending = match (read::<Members>(self.result), read(self.error)) {
                    (Some(result), None) => result.ending_of_result(),
                    // A protocol-level error may refer to the poll and not to the call.
                    (
                        _,
                        Some(Error { code: -32700 | -32602..=-32600 | -32099..=-32001 }) | None,
                    ) => Ending::Unknown,
                    (_, Some(_)) => Ending::Failed,
                };
                Some((task.clone(), ending))
            }
            _ => None,
        }
    }
}

impl Members<'_> {
    fn ending_of_result(&self) -> Ending {
        let is_complete = read::<String>(self.result_type).is_none_or(|kind| kind == "complete");
        match self.is_error.map(RawValue::get) {
            Some("true") => Ending::Failed,
            None | Some("false") if is_complete => Ending::Succeeded,
            _ => Ending::Unknown,
        }
    }

    /// Returns `None` while the task runs, or if it has completed but its result is not included.
    fn ending_of_task(&self) -> Option<Ending> {
        match &*read::<String>(self.status)? {
            "completed" => read::<Self>(self.result).map(|result| result.ending_of_result()),
            "failed" => Some(Ending::Failed),
            "cancelled" => Some(Ending::Unknown),
            _ => None,
        }
    }
}

/// Parses a JSON value. Returns `None` if it is missing or has another type.
pub fn read<'a, T: Deserialize<'a>>(json: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}
