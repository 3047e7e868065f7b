//! The launcher's side of an attachment.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbound_policy::Invalid;
use parking_lot::Mutex;

use super::{Admission, Answer, Application, Ask, Description, Followed, SOCKET_FILE};
use crate::capture::Listeners;
use crate::channel::Channel;
use crate::history::Refusals;
use crate::log::{self, Level};

/// How often a launcher looks for a host that has gone.
const RETRY: Duration = Duration::from_millis(50);
/// How long the exit waits for the host's summary.
const FAREWELL: Duration = Duration::from_secs(5);

/// A connection to a host, before the container is attached.
pub struct Link {
    path: PathBuf,
    channel: Channel,
    token: Option<String>,
}

/// A namespace that is attached, and is attached again whenever the host comes back.
pub struct Attachment {
    /// None while the host is away.
    channel: Arc<Mutex<Option<Arc<Channel>>>>,
    summary: mpsc::Receiver<Refusals>,
    /// Told when a host has refused it for good.
    refusal: mpsc::Receiver<()>,
}

impl Link {
    /// None if no host serves the state directory.
    pub fn connect(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(SOCKET_FILE);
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

    pub fn describe(&self, id: &str) -> Result<Description> {
        self.channel.send(&Ask::Describe { id: id.to_owned(), token: self.token.clone() })?;
        match self.channel.receive().context("the host ended before it answered")?.0 {
            Answer::Described(description) => Ok(description),
            Answer::Refused(why) | Answer::Unavailable(why) => bail!(why),
            _ => bail!("the host spoke out of turn"),
        }
    }

    pub fn join(&self, application: Application) -> Result<Result<Admission, Invalid>> {
        self.channel.send(&Ask::Join(application.into()))?;
        match self.channel.receive().context("the host ended before it answered")?.0 {
            Answer::Joined(admission) => Ok(Ok(*admission)),
            Answer::Invalid(invalid) => Ok(Err(invalid)),
            Answer::Refused(why) | Answer::Unavailable(why) => bail!(why),
            _ => bail!("the host spoke out of turn"),
        }
    }

    pub fn attach(
        self,
        id: String,
        incarnation: String,
        listeners: Listeners,
        secrets: Vec<Followed>,
    ) -> Result<Attachment> {
        secrets.into_iter().try_for_each(|secret| secret.follow(&self.path, &id, &incarnation))?;
        let ask =
            Ask::Attach { id, incarnation, roles: listeners.roles.clone(), token: self.token };
        if let Some(why) =
            offer(&self.channel, &ask, &listeners).context("the host did not take the container")?
        {
            bail!(why);
        }
        let ((send_summary, summary), (send_refusal, refusal)) = (mpsc::channel(), mpsc::channel());
        let channel = Arc::new(Mutex::new(Some(Arc::new(self.channel))));
        let current = channel.clone();
        std::thread::Builder::new().name("attachment".into()).spawn(move || {
            while let Some(channel) = { current.lock().clone() } {
                // The host sends nothing until one side leaves.
                let left = channel.receive::<Answer>();
                let is_leaving = current.lock().take().is_none();
                if let Ok((Answer::Left(refusals), _)) = left {
                    let _ = send_summary.send(refusals);
                }
                if !is_leaving {
                    let again = reattach(&self.path, &ask, &listeners, &send_refusal);
                    *current.lock() = Some(again.into());
                }
            }
        })?;
        Ok(Attachment { channel, summary, refusal })
    }
}

impl Attachment {
    /// Waits until the container has been deleted or the token revoked.
    pub fn outlive(&self) {
        let _ = self.refusal.recv();
    }

    /// Detaches, and returns what the container was refused since its host started.
    pub fn leave(self) -> Refusals {
        let Some(channel) = self.channel.lock().take() else {
            return self.summary.try_recv().unwrap_or_default();
        };
        channel.finish();
        self.summary.recv_timeout(FAREWELL).unwrap_or_default()
    }
}

/// The reason, if the host refuses.
fn offer(channel: &Channel, ask: &Ask, listeners: &Listeners) -> io::Result<Option<String>> {
    channel.send_with(ask, &listeners.sockets)?;
    match channel.receive()?.0 {
        Answer::Attached => Ok(None),
        Answer::Refused(why) => Ok(Some(why)),
        Answer::Unavailable(why) => Err(io::Error::other(why)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Refuses the workload's connections until a host takes the listeners again. Left in the queue,
/// a request that its client gave up on long ago would be sent then.
fn reattach(path: &Path, ask: &Ask, listeners: &Listeners, refusal: &mpsc::Sender<()>) -> Channel {
    let mut has_told = false;
    let why = loop {
        match UnixStream::connect(path)
            .map(Channel::new)
            .and_then(|channel| Ok((offer(&channel, ask, listeners)?, channel)))
        {
            Ok((None, channel)) => {
                log::line(Level::Info, "the host is back");
                return channel;
            }
            Ok((Some(why), _)) => break why,
            Err(_) if std::mem::replace(&mut has_told, true) => {}
            Err(_) => log::line(
                Level::Warn,
                "the host has gone; the workload has no network until it is back",
            ),
        }
        // Only once the host has been looked for, so that nothing is refused after it is back.
        listeners.refuse_waiting();
        std::thread::sleep(RETRY);
    };
    log::line(Level::Warn, format_args!("{why}, so the workload has no network"));
    let _ = refusal.send(());
    loop {
        listeners.refuse_waiting();
        std::thread::sleep(RETRY);
    }
}
