//! The sockets that a sandbox passes to the proxy, and the messages on them. This is the only interface between the
//! two.

pub mod channel;
pub mod files;
mod listeners;
pub mod netns_dialer;
mod search_list;

pub use self::listeners::{BACKLOG, DNS_PORT, Listeners, SocketRole};
pub use self::search_list::{Expansion, SearchList};
