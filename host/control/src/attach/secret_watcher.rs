//! Sends updated secret values from a run to the server that it joined. The launcher reads the
//! sources itself, because the server has a different environment and never accepts a file path or
//! command from a client.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use outbound_ipc::channel::Channel;
use outbound_policy::config::{SecretConfig, SecretSource, SecretSpec};
use outbound_policy::{Invalid, Place};
use outbound_proxy::secrets::source::ReadReason;
use outbound_proxy::secrets::{Validity, source};
use tracing::error;

use super::{AttachRequest, AttachResponse};

/// How often a file is polled, and the minimum time between two runs of a command.
const INTERVAL: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct WatchedSecret {
    pub name: String,
    /// Holds the newest value. It is marked as expired while the source cannot be read.
    pub spec: SecretSpec,
    source: Option<SecretSource>,
    term: Validity,
}

impl WatchedSecret {
    pub fn read(name: &str, config: &SecretConfig) -> Result<Self, Invalid> {
        let source = config.source(&Place::at("secrets").key(name))?;
        let read = source
            .as_ref()
            .map(|source| source::read(source, name, ReadReason::Start))
            .transpose()?;
        let (value, term) = read.unzip();
        let spec = SecretSpec { value, ..SecretSpec::configured(config) };
        Ok(Self { name: name.to_owned(), spec, source, term: term.unwrap_or(Validity::Always) })
    }

    /// Starts a thread that sends each change to the server at `socket`.
    pub(super) fn watch(mut self, socket: &Path, id: &str, incarnation: &str) -> io::Result<()> {
        let Some(source) = self.source.take().filter(|_| !matches!(self.term, Validity::Always))
        else {
            return Ok(());
        };
        let (socket, id, incarnation) = (socket.to_owned(), id.to_owned(), incarnation.to_owned());
        let watch = move || {
            let (mut is_sent, mut not_before) = (true, Instant::now());
            loop {
                std::thread::sleep(INTERVAL);
                if !self.term.is_valid() && Instant::now() >= not_before {
                    is_sent &= !self.refresh(&source);
                    not_before = Instant::now()
                        + self.spec.expires_at.map_or(Duration::ZERO, |_| RETRY_DELAY);
                }
                if !is_sent {
                    let (name, spec) = (self.name.clone(), self.spec.clone().into());
                    is_sent = send_rotation(
                        &socket,
                        &AttachRequest::Rotate {
                            id: id.clone(),
                            incarnation: incarnation.clone(),
                            name,
                            spec,
                        },
                    )
                    .is_ok();
                }
            }
        };
        std::thread::Builder::new().name("secret".into()).spawn(watch).map(drop)
    }

    /// Returns whether `spec` has changed.
    fn refresh(&mut self, source: &SecretSource) -> bool {
        match source::read(source, &self.name, ReadReason::Refresh) {
            Ok((value, term)) => {
                let is_new =
                    self.spec.value.as_ref() != Some(&value) || self.spec.expires_at.is_some();
                (self.spec.value, self.spec.expires_at, self.term) = (Some(value), None, term);
                is_new
            }
            Err(_) if self.spec.expires_at.is_some() => false,
            Err(why) => {
                error!("{why}");
                (self.spec.expires_at, self.term) =
                    (Some(outbound_common::clock::now()), Validity::Expired);
                true
            }
        }
    }
}

fn send_rotation(socket: &Path, request: &AttachRequest) -> io::Result<()> {
    let channel = Channel::new(UnixStream::connect(socket)?);
    channel.send(request)?;
    match channel.receive()?.0 {
        AttachResponse::Rotated => Ok(()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
