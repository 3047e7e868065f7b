//! Answers a sandbox's questions about opens of watched files. Each is an action.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use outbound_history::State;
use outbound_message::Code;
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::actions::{as_request, finish};
use crate::container::Container;
use crate::files::watch::{Answer, MAX_MESSAGE, Question};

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
        while let Ok(question) = socket.async_io(Interest::READABLE, receive).await {
            container.lane.spawn(answer(container.clone(), socket.clone(), question)).detach();
        }
    })
}

/// An open that is allowed counts in history before the answer is sent, and so before a byte is read.
async fn answer(
    container: Arc<Container>,
    socket: Arc<AsyncFd<OwnedFd>>,
    Question { id, action }: Question,
) {
    let decided =
        match as_request(action.access.action(), &container.redact(&action.resource), None) {
            Ok(request) => container.decide(container.next_request_id(), request, SANDBOX).await,
            Err(invalid) => Err(Code::BadRequest.because(invalid)),
        };
    decided.iter().for_each(|(trace, _)| trace.set_sending());
    let denial = decided.as_ref().err().map(|problem| {
        format!(
            "{} ({})",
            &problem.message[..problem.message.floor_char_boundary(MAX_DENIAL)],
            problem.code
        )
    });
    let answer = serde_json::to_vec(&Answer { id: Some(id), denial }).unwrap_or_default();
    let send = |socket: &OwnedFd| Ok(rustix::net::send(socket, &answer, SendFlags::NOSIGNAL)?);
    let _ = socket.async_io(Interest::WRITABLE, send).await;
    if let Ok((trace, hold)) = decided {
        let _ = finish(&trace, hold, State::Succeeded).await;
    }
}

fn receive(socket: &OwnedFd) -> io::Result<Question> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_MESSAGE];
    let ((message, _), _) = rustix::net::recv(socket, &mut buffer, RecvFlags::empty())?;
    Ok(serde_json::from_slice(message)?)
}
