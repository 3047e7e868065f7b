//! What all containers of a host share.

use outbound_policy::config::Limits;

use crate::handlers::Registry;
use crate::upstream::Upstream;

pub struct Gateway {
    pub handlers: Registry,
    pub upstream: Upstream,
    pub limits: Limits,
}
