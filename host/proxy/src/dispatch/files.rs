//! Decides whether a sandbox may open a watched file. Each open is an action.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use outbound_history::State;
use outbound_ipc::files::{MAX_MESSAGE, OpenDecision, OpenRequest};
use outbound_message::Code;
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::actions::{as_request, finish};
use crate::container::Container;

/// The source of actions that the sandbox observed itself.
const SANDBOX: &str = "sandbox";
/// Denial messages are truncated to this length, so that the answer fits in one message.
const MAX_DENIAL: usize = 1024;

pub fn serve(container: Arc<Container>, socket: OwnedFd) -> io::Result<impl Future<Output = ()>> {
    // SAFETY: the `OwnedFd` keeps the descriptor open, and is never replaced.
    let socket = Arc::new(unsafe {
        AsyncFd::register_with_interest(socket, Interest::READABLE | Interest::WRITABLE)
    }?);
    Ok(async move {
        while let Ok(question) = socket.async_io(Interest::READABLE, receive).await {
            container
                .task_queue
                .spawn(answer(container.clone(), socket.clone(), question))
                .detach();
        }
    })
}

/// An allowed open is added to the history before the answer is sent, and so before any byte is read.
async fn answer(
    container: Arc<Container>,
    socket: Arc<AsyncFd<OwnedFd>>,
    OpenRequest { id, action }: OpenRequest,
) {
    let decided =
        match as_request(action.access.action(), &container.redact(&action.resource), None) {
            Ok(request) => container.decide(container.next_request_id(), request, SANDBOX).await,
            Err(invalid) => Err(Code::BadRequest.because(invalid)),
        };
    decided.iter().for_each(|(record, _)| record.set_sending());
    let denial = decided.as_ref().err().map(|problem| {
        format!(
            "{} ({})",
            &problem.message[..problem.message.floor_char_boundary(MAX_DENIAL)],
            problem.code
        )
    });
    let answer = serde_json::to_vec(&OpenDecision { id: Some(id), denial }).unwrap_or_default();
    let send = |socket: &OwnedFd| Ok(rustix::net::send(socket, &answer, SendFlags::NOSIGNAL)?);
    let _ = socket.async_io(Interest::WRITABLE, send).await;
    if let Ok((record, settle_guard)) = decided {
        let _ = finish(&record, settle_guard, State::Succeeded).await;
    }
}

fn receive(socket: &OwnedFd) -> io::Result<OpenRequest> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_MESSAGE];
    let ((message, _), _) = rustix::net::recv(socket, &mut buffer, RecvFlags::empty())?;
    Ok(serde_json::from_slice(message)?)
}
