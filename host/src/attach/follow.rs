//! Keeps the secrets of a run current on the host that it joined. Their sources are the launcher's to
//! read: the host has another environment, and takes no file or command from anyone.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use outbound_policy::config::{SecretConfig, SecretSource};
use outbound_policy::{Invalid, Place};

use super::{Answer, Ask};
use crate::channel::Channel;
use crate::log::{self, Level};
use crate::secrets::source::{self, Occasion};
use crate::secrets::{SecretSpec, Term};

/// How often a file is looked at, and the least time between two runs of a command.
const INTERVAL: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Followed {
    pub name: String,
    /// With its newest value. While its source fails, it has expired.
    pub spec: SecretSpec,
    source: Option<SecretSource>,
    term: Term,
}

impl Followed {
    pub fn read(name: &str, config: &SecretConfig) -> Result<Self, Invalid> {
        let source = config.source(&Place::at("secrets").key(name))?;
        let read = source
            .as_ref()
            .map(|source| source::read(source, name, Occasion::Start))
            .transpose()?;
        let (value, term) = read.unzip();
        let spec = SecretSpec { value, ..SecretSpec::configured(config) };
        Ok(Self { name: name.to_owned(), spec, source, term: term.unwrap_or(Term::Always) })
    }

    /// Tells the host at `socket` of each change from now on.
    pub(super) fn follow(mut self, socket: &Path, id: &str, incarnation: &str) -> io::Result<()> {
        let Some(source) = self.source.take().filter(|_| !matches!(self.term, Term::Always)) else {
            return Ok(());
        };
        let (socket, id, incarnation) = (socket.to_owned(), id.to_owned(), incarnation.to_owned());
        let follow = move || {
            let (mut is_told, mut not_before) = (true, Instant::now());
            loop {
                std::thread::sleep(INTERVAL);
                if !self.term.lasts() && Instant::now() >= not_before {
                    is_told &= !self.refresh(&source);
                    not_before = Instant::now()
                        + self.spec.expires_at.map_or(Duration::ZERO, |_| AFTER_FAILURE);
                }
                if !is_told {
                    let (name, spec) = (self.name.clone(), self.spec.clone().into());
                    is_told = tell(
                        &socket,
                        &Ask::Rotate {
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
        std::thread::Builder::new().name("secret".into()).spawn(follow).map(drop)
    }

    /// Says whether `spec` has changed.
    fn refresh(&mut self, source: &SecretSource) -> bool {
        match source::read(source, &self.name, Occasion::Refresh) {
            Ok((value, term)) => {
                let is_new =
                    self.spec.value.as_ref() != Some(&value) || self.spec.expires_at.is_some();
                (self.spec.value, self.spec.expires_at, self.term) = (Some(value), None, term);
                is_new
            }
            Err(_) if self.spec.expires_at.is_some() => false,
            Err(why) => {
                log::line(Level::Error, why);
                (self.spec.expires_at, self.term) = (Some(crate::clock::now()), Term::Over);
                true
            }
        }
    }
}

fn tell(socket: &Path, ask: &Ask) -> io::Result<()> {
    let channel = Channel::new(UnixStream::connect(socket)?);
    channel.send(ask)?;
    match channel.receive()?.0 {
        Answer::Rotated => Ok(()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
