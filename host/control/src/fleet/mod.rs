//! Membership of a fleet: several servers that share a database. `docs/how-to/fleet.md` gives the
//! guarantees and their reasons.
//!
//! Each server holds one lease. Under that lease it owns some containers, which it serves from
//! memory just as a standalone server does.

mod lease;
mod membership;
mod ownership;
mod replication;
mod rpc;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use outbound_proxy::services::Services;
use outbound_store::postgres::Database;
use outbound_store::{Restrictions, State};
use tokio::sync::Mutex;

use self::lease::Renewal;
pub use self::ownership::Location;
pub use self::rpc::{Delivery, Rpc};
use crate::registry::Registry;

/// How long a call waits for other servers, in addition to the time for a dead server's lease to
/// expire.
const RPC_TIMEOUT: Duration = Duration::from_secs(60);

/// This server's settings as a member of the fleet.
pub struct Membership {
    pub name: String,
    /// Where the server runs. Two servers share this value only if they cannot run at the same
    /// time.
    pub instance_key: String,
    pub lease: Duration,
}

pub struct Fleet {
    pub database: Arc<Database>,
    pub membership: Membership,
    services: Arc<Services>,
    registry: Arc<Registry>,
    state: Arc<State>,
    renewal: Renewal,
    /// Restrictions that were not yet stored when this server lost their container. Maps the
    /// container's ID to its incarnation and restrictions.
    unsaved: parking_lot::Mutex<HashMap<String, (String, Restrictions)>>,
    /// Held while shared records are applied.
    applying: Mutex<()>,
}

impl Fleet {
    /// Returns `None` unless the state is in a fleet's database.
    pub fn new(
        services: &Arc<Services>,
        registry: &Arc<Registry>,
        membership: Membership,
    ) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            database: services.fleet_database()?.clone(),
            state: services.state.clone()?,
            renewal: Renewal::new(services.lease.clone(), membership.lease),
            services: services.clone(),
            registry: registry.clone(),
            membership,
            unsaved: parking_lot::Mutex::default(),
            applying: Mutex::default(),
        }))
    }

    pub fn rpc_timeout(&self) -> Duration {
        RPC_TIMEOUT + 2 * self.membership.lease
    }
}
