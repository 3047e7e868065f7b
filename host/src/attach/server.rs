//! The host's side of an attachment.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use outbound_policy::Place;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::{Answer, Ask, Description, Footprint};
use crate::capture::{self, Listeners, namespace};
use crate::container::{Condition, Container, Part};
use crate::gateway::{Gateway, Rejection, Scope};
use crate::secrets::{Secret, SecretSpec};
use crate::{channel, listen};

/// For the first message of a stranger's, and for a sidecar to set its namespace up.
const STRANGER_BYTES: usize = 64 * 1024;
const STRANGER_PATIENCE: Duration = Duration::from_secs(30);
/// How long an attachment outlasts its token.
const TOKEN_INTERVAL: Duration = Duration::from_millis(200);
/// How long a launcher that will ask again at once is kept waiting.
const BEFORE_ASKING_AGAIN: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Entrance {
    /// In the state directory: whoever can open it is an admin.
    Private(Footprint),
    /// For sidecars with a token, which can only attach. It has places for those that have shown none yet.
    Public(Arc<Semaphore>),
}

/// One launcher's or job's hold on a container.
pub struct Hold(Arc<Container>);

pub async fn serve(gateway: Arc<Gateway>, listener: UnixListener, entrance: Entrance) {
    let mut work = gateway.drain.work();
    while let Some((stream, _)) = work.unless_stopped(listen::next(|| listener.accept())).await {
        tokio::spawn(attend(gateway.clone(), stream, entrance.clone()));
    }
}

async fn attend(gateway: Arc<Gateway>, mut stream: UnixStream, entrance: Entrance) {
    let (mut work, mut hold) = (gateway.drain.work(), None);
    // The container outlives the host, so a drain only lets go of it.
    if work.unless_stopped(converse(&gateway, &mut stream, &entrance, &mut hold)).await.is_none() {
        return;
    }
    if let Some(container) = hold.map(|hold: Hold| hold.0.clone()) {
        gateway.erase_if_abandoned(&container).await;
        let _ = channel::send(&mut stream, &Answer::Left(container.refusals.list())).await;
    }
}

/// Returns when the launcher has left, or may no longer stay.
async fn converse(
    gateway: &Arc<Gateway>,
    stream: &mut UnixStream,
    entrance: &Entrance,
    hold: &mut Option<Hold>,
) -> io::Result<()> {
    loop {
        let (ask, sockets) = entrance.receive(stream).await?;
        let answer = match (ask, entrance) {
            (Ask::Join(application), Entrance::Private(footprint)) => {
                let (gateway, launcher, footprint) =
                    (gateway.clone(), stream.peer_cred()?.pid().unwrap_or(0), footprint.clone());
                match tokio::spawn(async move {
                    application.admit(&gateway, Some(launcher), footprint).await
                })
                .await?
                {
                    Ok((container, admission)) => {
                        *hold = Some(Hold::new(container));
                        Answer::Joined(admission.into())
                    }
                    Err(Rejection::Invalid(invalid)) => Answer::Invalid(invalid),
                    Err(rejection) => Answer::Refused(rejection.to_string()),
                }
            }
            (Ask::Describe { id, token }, _) => match entrance
                .admit(gateway, &id, None, token.as_deref())
                .await
                .and_then(|container| describe(&container))
            {
                Ok(description) => Answer::Described(description),
                Err(refusal) => return channel::send(stream, &refusal).await,
            },
            (Ask::Attach { id, incarnation, roles, token }, _) => {
                let check = || entrance.check(gateway, &id, token.as_deref());
                let container = match entrance
                    .admit(gateway, &id, Some(&incarnation), token.as_deref())
                    .await
                {
                    Ok(container) => container,
                    Err(refusal) => return channel::send(stream, &refusal).await,
                };
                *hold = Some(Hold::new(container.clone()));
                let revoked = async {
                    while check().is_ok() {
                        tokio::time::sleep(TOKEN_INTERVAL).await;
                    }
                };
                return tokio::select! {
                    served = serve_listeners(&container, stream, Listeners { roles, sockets }) => served,
                    () = revoked, if matches!(entrance, Entrance::Public(_)) => Ok(()),
                };
            }
            (Ask::Rotate { id, incarnation, name, spec }, Entrance::Private(_)) => {
                match entrance.admit(gateway, &id, Some(&incarnation), None).await {
                    Ok(container) => {
                        tokio::spawn(rotate(container, name, *spec)).await?.map_or_else(
                            |rejection| Answer::Refused(rejection.to_string()),
                            |()| Answer::Rotated,
                        )
                    }
                    Err(refusal) => refusal,
                }
            }
            (Ask::Join(_) | Ask::Rotate { .. }, Entrance::Public(_)) => return Ok(()),
        };
        channel::send(stream, &answer).await?;
    }
}

impl Entrance {
    async fn receive(&self, stream: &mut UnixStream) -> io::Result<(Ask, Vec<OwnedFd>)> {
        let Self::Public(places) = self else { return channel::receive(stream).await };
        let _place = places.try_acquire().map_err(io::Error::other)?;
        tokio::time::timeout(STRANGER_PATIENCE, channel::receive_up_to(stream, STRANGER_BYTES))
            .await?
    }

    /// Brings the container here, if the token is good for it. One that was made again under the same ID is
    /// another's.
    async fn admit(
        &self,
        gateway: &Arc<Gateway>,
        id: &str,
        incarnation: Option<&str>,
        token: Option<&str>,
    ) -> Result<Arc<Container>, Answer> {
        let missing = || {
            Answer::Refused(match incarnation {
                Some(_) => format!("the container {id} has been deleted"),
                None => format!(
                    "there is no container {id}; register it first, as with `outbound container create {id}`"
                ),
            })
        };
        let fetching = async {
            gateway.check_lease()?;
            self.check(gateway, id, token).map_err(Rejection::Forbidden)?;
            let known = gateway.incarnation_of(id).await?;
            if incarnation.is_some_and(|wanted| wanted != known) {
                return Err(Rejection::missing("container", id));
            }
            let container = gateway.fetch(id).await?;
            // Again, as only now can it be held against the container.
            self.check(gateway, id, token).map_err(Rejection::Forbidden)?;
            Ok((container, known))
        };
        match fetching.await {
            Ok((container, known))
                if container.identity.incarnation == known
                    && container.current().condition != Condition::Deleted =>
            {
                Ok(container)
            }
            Ok(_) | Err(Rejection::NotFound(_)) => Err(missing()),
            Err(Rejection::Forbidden(why)) => Err(Answer::Refused(why)),
            Err(why) => {
                tokio::time::sleep(BEFORE_ASKING_AGAIN).await;
                Err(Answer::Unavailable(why.to_string()))
            }
        }
    }

    fn check(&self, gateway: &Gateway, id: &str, token: Option<&str>) -> Result<(), String> {
        if matches!(self, Self::Private(_)) {
            return Ok(());
        }
        match token.and_then(|token| gateway.bearer_of(token)) {
            Some(by) if matches!(by.scope, Scope::Admin | Scope::Attach) && by.may_touch(id) => Ok(()),
            Some(_) => Err(format!("this token may not attach {id}; make one with `outbound token create NAME --scope attach --container {id}`")),
            None => Err("the token is missing or revoked, or its container has been deleted; give one of the scope `attach` in OUTBOUND_TOKEN or --token-file".to_owned()),
        }
    }
}

fn describe(container: &Container) -> Result<Description, Answer> {
    Ok(Description {
        incarnation: container.identity.incarnation.clone(),
        ca_pem: container.identity.authority.pem().to_owned(),
        variables: container.environment(),
        namespace: namespace::Identity::own()
            .map_err(|error| Answer::Refused(format!("the host cannot read /proc: {error}")))?,
    })
}

/// A secret that has been deleted since stays deleted, and a block is not the launcher's to lift.
async fn rotate(
    container: Arc<Container>,
    name: String,
    spec: SecretSpec,
) -> Result<(), Rejection> {
    let secret = Secret::new(&name, spec, &Place::at("secrets").key(&name))?;
    let change = container.change("local", Part::Secret, |_, settings| {
        if container.is_blocked() || !settings.secrets.contains_key(&name) {
            return Err(Rejection::Precondition);
        }
        settings.put_secret(name, secret.into());
        Ok(())
    });
    change.await.map(drop)
}

async fn serve_listeners(
    container: &Arc<Container>,
    stream: &mut UnixStream,
    listeners: Listeners,
) -> io::Result<()> {
    let _watcher = match listeners.watched() {
        Some(watched) => match container.add_watcher(watched).await {
            Err(refusal) => {
                return channel::send(stream, &Answer::Refused(refusal.to_string())).await;
            }
            watcher => watcher.ok(),
        },
        None => None,
    };
    let _serving = capture::serve(container, listeners)?;
    container.sync_inbound().await;
    channel::send(stream, &Answer::Attached).await?;
    tokio::select! {
        left = channel::receive_up_to::<Ask>(stream, STRANGER_BYTES) => left.map(drop),
        () = container.until(|snapshot| snapshot.condition.is_gone().then_some(())) => Ok(()),
    }
}

impl Hold {
    pub fn new(container: Arc<Container>) -> Self {
        container.attachments.fetch_add(1, SeqCst);
        Self(container)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.attachments.fetch_sub(1, SeqCst);
    }
}
