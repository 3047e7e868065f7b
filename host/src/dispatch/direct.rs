//! Connections that meet no handler, and are recorded all the same: to a peer, and from outside.

use std::net::SocketAddr;
use std::sync::Arc;

use http::uri::PathAndQuery;
use http::{Method, StatusCode};
use outbound_history::{Entry, Kind, State};
use outbound_message::{Origin, Problem, Request, Response};
use outbound_policy::Destination;

use super::actions::finish;
use crate::container::Container;
use crate::history::Trace;

/// An inbound connection, to this `port` of the container's.
pub struct Arrival {
    pub protocol: &'static str,
    pub from: SocketAddr,
    pub port: u16,
}

impl Container {
    /// It counts before `dial` starts, so it can be the read that taints the container.
    pub async fn open_peer<T>(
        self: &Arc<Self>,
        destination: &Destination,
        dial: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let origin = Origin { tls: false, destination: destination.clone() };
        let request = Request::to(Method::CONNECT, origin, PathAndQuery::from_static("/"));
        let (trace, hold) = Trace::begin(self, self.next_request_id().to_string(), &request, false);
        trace.edit(|entry| entry.kind = Kind::Peer);
        let opened = async {
            self.check_open(&self.current())?;
            trace.admit(None).await?;
            dial.await.inspect(|_| trace.set_answered(StatusCode::OK))
        }
        .await;
        hold.release(opened.as_ref().map(|_| Response::default()).map_err(Problem::clone))
            .await
            .and(opened)
    }

    pub async fn note_arrival(self: &Arc<Self>, arrival: Arrival) -> Result<(), Problem> {
        let entry = Entry {
            scheme: Some(arrival.protocol.to_owned()),
            port: Some(arrival.port),
            source: Some(arrival.from.to_string()),
            policy: self.current().policy_version,
            ..Entry::new(self.id.as_str().into(), self.next_request_id().to_string(), Kind::Inbound)
        };
        let (trace, hold) = Trace::of(self, entry);
        finish(&trace, hold, State::Succeeded).await
    }
}
