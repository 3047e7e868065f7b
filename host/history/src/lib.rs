//! What a container has done, and the answers that handlers get about it.
//!
//! A log is a list of [`Entry`]. A [`Book`] is the index of one log, which answers any [`Query`] in a
//! time and a space that hardly depend on the log's length. It reads no file, clock or socket.

mod book;
mod entry;
mod query;
mod selector;
mod series;
mod tally;

pub use book::{ABANDONED, Book, LOG_LOST};
pub use entry::{Decision, Entry, Kind, Micros, Moment, State, Tag, Turn};
pub use query::{Found, Incomplete, Query, Total};
pub use selector::Selector;
pub use series::Lapse;
