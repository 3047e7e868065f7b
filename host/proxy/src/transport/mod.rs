//! HTTP transport code that the workload's side and the origin's side share.

mod frames;
pub mod http2;
pub mod metered;
pub(crate) mod raw_paths;
pub mod sniff;

use outbound_http1::HeadLimits;
use outbound_policy::config::Limits;

pub fn head_limits(limits: &Limits) -> HeadLimits {
    HeadLimits { bytes: limits.head_bytes() as usize, lines: limits.header_lines.get().into() }
}
