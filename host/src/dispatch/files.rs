//! Answers a sandbox's questions about opens of watched files. Each is an action.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use outbound_history::State;
use outbound_message::{Code, Problem};
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::actions::{as_request, finish};
use crate::container::Container;
use crate::files::watch::{Action, Answer, MAX_MESSAGE, Question};

/// The source of what the sandbox has seen for itself.
const SANDBOX: &str = "sandbox";
/// Of a denial's message, so that the answer fits.
const MAX_DENIAL: usize = 1024;

pub fn serve(container: Arc<Container>, socket: OwnedFd) -> io::Result<impl Future<Output = ()>> {
    // SAFETY: it owns the descriptor, and never replaces it.
    let socket = Arc::new(unsafe {
        AsyncFd::register_with_interest(socket, Interest::READABLE | Interest::WRITABLE)
    }?);
    Ok(async move {
        while let Ok(Question { id, action }) = socket.async_io(Interest::READABLE, receive).await {
            let (asker, socket) = (container.clone(), socket.clone());
            let answer = async move {
                let denial = asker.open_file(action).await.err().map(|problem| {
                    format!(
                        "{} ({})",
                        &problem.message[..problem.message.floor_char_boundary(MAX_DENIAL)],
                        problem.code
                    )
                });
                let answer =
                    serde_json::to_vec(&Answer { id: Some(id), denial }).unwrap_or_default();
                let send =
                    |socket: &OwnedFd| Ok(rustix::net::send(socket, &answer, SendFlags::NOSIGNAL)?);
                let _ = socket.async_io(Interest::WRITABLE, send).await;
            };
            container.lane.spawn(answer).detach();
        }
    })
}

fn receive(socket: &OwnedFd) -> io::Result<Question> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_MESSAGE];
    let ((message, _), _) = rustix::net::recv(socket, &mut buffer, RecvFlags::empty())?;
    Ok(serde_json::from_slice(message)?)
}

impl Container {
    /// It is in history by the time this returns, and so before the file is opened.
    async fn open_file(
        self: &Arc<Self>,
        Action { access, resource }: Action,
    ) -> Result<(), Problem> {
        let request = as_request(access.action(), &self.redact(&resource), None);
        let request = request.map_err(|invalid| Code::BadRequest.because(invalid))?;
        let (trace, hold) = self.decide(self.next_request_id(), request, SANDBOX).await?;
        finish(&trace, hold, State::Succeeded).await
    }
}
