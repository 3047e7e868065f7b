//! Synthetic DNS. Every name gets an address and nobody is asked, so a name cannot carry data out,
//! a virtual host resolves, and a refusal arrives as an HTTP reply that can be read.

mod answer;
mod names;
mod transport;

pub use names::{Names, SavedNames, is_synthetic};
pub use transport::{serve_tcp, serve_udp};
