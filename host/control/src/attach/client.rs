//! The launcher's side of an attachment.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbound_common::paths::ATTACH_SOCKET;
use outbound_ipc::Listeners;
use outbound_ipc::channel::Channel;
use outbound_policy::Invalid;
use outbound_proxy::history::Refusals;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::{
    AttachRequest, AttachResponse, ContainerInfo, JoinRequest, JoinResponse, WatchedSecret,
};

/// How often a launcher tries to reconnect to the server.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How long an exiting launcher waits for the server's summary.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to a server, before the container is attached.
pub struct ServerConnection {
    path: PathBuf,
    channel: Channel,
    token: Option<String>,
}

/// An attached network namespace. It is attached again whenever the server restarts.
pub struct Attachment {
    /// `None` while the server is down.
    channel: Arc<Mutex<Option<Arc<Channel>>>>,
    summary: mpsc::Receiver<Refusals>,
    /// Signalled when the server has permanently rejected the attachment.
    rejected: mpsc::Receiver<()>,
}

impl ServerConnection {
    /// Returns `None` if no server is running on the state directory.
    pub fn connect(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(ATTACH_SOCKET);
        if !path.exists() {
            return Ok(None);
        }
        match Self::at(&path, None) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn at(socket: &Path, token: Option<String>) -> io::Result<Self> {
        let path = std::path::absolute(socket)?;
        Ok(Self { channel: Channel::new(UnixStream::connect(&path)?), path, token })
    }

    fn call(&self, request: &AttachRequest) -> Result<AttachResponse> {
        self.channel.send(request)?;
        Ok(self.channel.receive().context("the server closed the connection before it answered")?.0)
    }

    pub fn describe(&self, id: &str) -> Result<ContainerInfo> {
        match self
            .call(&AttachRequest::Describe { id: id.to_owned(), token: self.token.clone() })?
        {
            AttachResponse::Described(description) => Ok(description),
            AttachResponse::Refused(why) | AttachResponse::Unavailable(why) => bail!(why),
            _ => bail!("unexpected message from the server"),
        }
    }

    pub fn join(&self, join_request: JoinRequest) -> Result<Result<JoinResponse, Invalid>> {
        match self.call(&AttachRequest::Join(join_request.into()))? {
            AttachResponse::Joined(joined) => Ok(Ok(*joined)),
            AttachResponse::Invalid(invalid) => Ok(Err(invalid)),
            AttachResponse::Refused(why) | AttachResponse::Unavailable(why) => bail!(why),
            _ => bail!("unexpected message from the server"),
        }
    }

    pub fn attach(
        self,
        id: String,
        incarnation: String,
        listeners: Listeners,
        secrets: Vec<WatchedSecret>,
    ) -> Result<Attachment> {
        secrets.into_iter().try_for_each(|secret| secret.watch(&self.path, &id, &incarnation))?;
        let request = AttachRequest::Attach {
            id,
            incarnation,
            roles: listeners.roles.clone(),
            token: self.token,
        };
        if let Some(why) = send_listeners(&self.channel, &request, &listeners)
            .context("cannot attach the container to the server")?
        {
            bail!(why);
        }
        let ((send_summary, summary), (send_rejected, rejected)) =
            (mpsc::channel(), mpsc::channel());
        let channel = Arc::new(Mutex::new(Some(Arc::new(self.channel))));
        let current = channel.clone();
        std::thread::Builder::new().name("attachment".into()).spawn(move || {
            let mut is_partial = false;
            while let Some(channel) = { current.lock().clone() } {
                // The server sends nothing until one side detaches.
                let left = channel.receive::<AttachResponse>();
                let is_leaving = current.lock().take().is_none();
                let _ = send_summary.send(match left {
                    Ok((AttachResponse::Left(refusals), _)) => Refusals { is_partial, ..refusals },
                    _ => lost_summary(),
                });
                if !is_leaving {
                    let again = reattach(&self.path, &request, &listeners, &send_rejected);
                    (*current.lock(), is_partial) = (Some(again.into()), true);
                }
            }
        })?;
        Ok(Attachment { channel, summary, rejected })
    }
}

impl Attachment {
    /// Waits until the container has been deleted or the token revoked.
    pub fn wait_until_rejected(&self) {
        let _ = self.rejected.recv();
    }

    /// Detaches, and returns the refusals since the container was last attached.
    pub fn detach(self) -> Refusals {
        let channel = self.channel.lock().take();
        let timeout = channel.map_or(Duration::ZERO, |channel| {
            channel.finish();
            SUMMARY_TIMEOUT
        });
        let summaries = std::iter::from_fn(|| self.summary.recv_timeout(timeout).ok());
        summaries.last().unwrap_or_else(lost_summary)
    }
}

fn lost_summary() -> Refusals {
    Refusals { is_partial: true, ..Refusals::default() }
}

/// Sends the listeners to the server. Returns the reason if the server rejects them.
fn send_listeners(
    channel: &Channel,
    request: &AttachRequest,
    listeners: &Listeners,
) -> io::Result<Option<String>> {
    channel.send_with(request, &listeners.sockets)?;
    match channel.receive()?.0 {
        AttachResponse::Attached => Ok(None),
        AttachResponse::Refused(why) => Ok(Some(why)),
        AttachResponse::Unavailable(why) => Err(io::Error::other(why)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Refuses the workload's connections until a server accepts the listeners again. If they stayed in
/// the backlog, a request could be sent long after its client gave up.
fn reattach(
    path: &Path,
    request: &AttachRequest,
    listeners: &Listeners,
    rejected: &mpsc::Sender<()>,
) -> Channel {
    let mut has_warned = false;
    let why = loop {
        match UnixStream::connect(path)
            .map(Channel::new)
            .and_then(|channel| Ok((send_listeners(&channel, request, listeners)?, channel)))
        {
            Ok((None, channel)) => {
                info!("the server is back");
                return channel;
            }
            Ok((Some(why), _)) => break why,
            Err(_) if std::mem::replace(&mut has_warned, true) => {}
            Err(_) => warn!("the server has gone; the workload has no network until it is back"),
        }
        // Do this after trying to connect, so that nothing is refused once the server is back.
        listeners.refuse_waiting();
        std::thread::sleep(RETRY_INTERVAL);
    };
    warn!("{why}, so the workload has no network");
    let _ = rejected.send(());
    loop {
        listeners.refuse_waiting();
        std::thread::sleep(RETRY_INTERVAL);
    }
}
