//! The host's side of an attachment.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use outbound_policy::Place;
use tokio::net::{UnixListener, UnixStream};

use super::{Answer, Ask, Footprint};
use crate::capture::{self, Listeners};
use crate::container::{Condition, Container};
use crate::gateway::{Gateway, Rejection};
use crate::secrets::{Secret, SecretSpec};
use crate::{channel, listen};

/// One launcher's hold on a container.
struct Hold(Arc<Container>);

pub async fn serve(gateway: Arc<Gateway>, listener: UnixListener, footprint: Footprint) {
    let mut work = gateway.drain.work();
    while let Some((stream, _)) = work.unless_stopped(listen::next(|| listener.accept())).await {
        tokio::spawn(attend(gateway.clone(), stream, footprint.clone()));
    }
}

async fn attend(gateway: Arc<Gateway>, mut stream: UnixStream, footprint: Footprint) {
    let (mut work, mut hold) = (gateway.drain.work(), None);
    // The container outlives the host, so a drain only lets go of it.
    if work.unless_stopped(converse(&gateway, &mut stream, footprint, &mut hold)).await.is_none() {
        return;
    }
    if let Some(container) = hold.map(|hold: Hold| hold.0.clone()) {
        gateway.erase_if_abandoned(&container).await;
        let _ = channel::send(&mut stream, &Answer::Left(container.refusals.list())).await;
    }
}

/// Returns when the launcher has left, or its container has been deleted.
async fn converse(
    gateway: &Arc<Gateway>,
    stream: &mut UnixStream,
    footprint: Footprint,
    hold: &mut Option<Hold>,
) -> io::Result<()> {
    let (mut ask, mut sockets) = channel::receive(stream).await?;
    if let Ask::Join(application) = ask {
        let (gateway, launcher) = (gateway.clone(), stream.peer_cred()?.pid().unwrap_or(0));
        let admitted =
            tokio::spawn(
                async move { application.admit(&gateway, Some(launcher), footprint).await },
            )
            .await?;
        let answer = match admitted {
            Ok((container, admission)) => {
                *hold = Some(Hold::new(container));
                Answer::Joined(admission.into())
            }
            Err(Rejection::Invalid(invalid)) => Answer::Invalid(invalid),
            Err(rejection) => Answer::Refused(rejection.to_string()),
        };
        channel::send(stream, &answer).await?;
        (ask, sockets) = channel::receive(stream).await?;
    }
    let (Ask::Attach { id, incarnation } | Ask::Rotate { id, incarnation, .. }) = &ask else {
        return Ok(());
    };
    // A container that was made again under the same ID is another's.
    let Some(container) = gateway
        .container(id)
        .ok()
        .filter(|container| container.identity.incarnation == *incarnation)
    else {
        return channel::send(
            stream,
            &Answer::Refused(format!("the container {id} has been deleted")),
        )
        .await;
    };
    if let Ask::Rotate { name, spec, .. } = ask {
        let rotated = tokio::spawn(rotate(container, name, *spec)).await?;
        let answer = rotated
            .map_or_else(|rejection| Answer::Refused(rejection.to_string()), |()| Answer::Rotated);
        return channel::send(stream, &answer).await;
    }
    *hold = Some(Hold::new(container.clone()));
    serve_listeners(&container, stream, sockets).await
}

/// A secret that has been deleted since stays deleted, and a block is not the launcher's to lift.
async fn rotate(
    container: Arc<Container>,
    name: String,
    spec: SecretSpec,
) -> Result<(), Rejection> {
    let secret = Secret::new(&name, spec, &Place::at("secrets").key(&name))?;
    let change = container.change(|old, settings| {
        if old.condition != Condition::Open || !settings.secrets.contains_key(&name) {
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
    sockets: Vec<OwnedFd>,
) -> io::Result<()> {
    let _serving = capture::serve(container, Listeners(sockets))?;
    channel::send(stream, &Answer::Attached).await?;
    tokio::select! {
        left = channel::receive::<Ask>(stream) => left.map(drop),
        () = container.until(|snapshot| (snapshot.condition == Condition::Deleted).then_some(())) => Ok(()),
    }
}

impl Hold {
    fn new(container: Arc<Container>) -> Self {
        container.attachments.fetch_add(1, SeqCst);
        Self(container)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.attachments.fetch_sub(1, SeqCst);
    }
}
