//! The messages that a sandbox uses to ask the server whether a watched file may be opened.

use std::os::fd::AsFd;

use outbound_policy::FileAccess;
use rustix::net::{self, RecvFlags, SendFlags};
use serde::{Deserialize, Serialize};

/// Large enough for the longest path, with every byte escaped.
pub const MAX_MESSAGE: usize = 32 * 1024;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct FileAction {
    pub access: FileAccess,
    pub resource: String,
}

#[derive(Deserialize, Serialize)]
pub struct OpenRequest {
    pub id: u64,
    pub action: FileAction,
}

#[derive(Deserialize, Serialize)]
pub struct OpenDecision {
    /// `None` applies the decision to every pending request.
    pub id: Option<u64>,
    pub denial: Option<String>,
}

/// Denies every pending request. The launcher calls this on the server's end of the socket while no server is attached.
pub(crate) fn deny_all(socket: impl AsFd) {
    while net::recv(&socket, &mut [0], RecvFlags::DONTWAIT).is_ok_and(|(length, _)| length > 0) {}
    let decision = OpenDecision {
        id: None,
        denial: Some("the server is not available to check this file".to_owned()),
    };
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let _ = net::send(&socket, &serde_json::to_vec(&decision).unwrap_or_default(), flags);
}
