//! What HTTP needs on one connection, toward a workload and toward an origin alike.

pub mod http1;
pub mod http2;
