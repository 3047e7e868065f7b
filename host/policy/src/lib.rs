//! What a container may reach, and which handlers its requests meet.
//!
//! Everything here is plain data: the crate reads no file, clock or socket. Configuration is
//! parsed into [`Config`], checked into a [`Policy`], and then asked about each request.

mod address;
mod binding;
pub mod config;
mod host;
mod invalid;
mod path;
mod pattern;
mod pattern_map;
mod policy;
mod watched;

pub use address::special_purpose;
pub use binding::{Applies, Binding, Facts, Filter, Mode, is_action_name};
pub use config::Config;
pub use host::{Destination, Host, HostError};
pub use invalid::{Invalid, Place, Step, suggestion};
pub use path::{PathPattern, sanitize_tool_name};
pub use pattern::{Pattern, PatternError};
pub use pattern_map::{PatternMap, PatternSet};
pub use policy::{
    ALLOW_HOSTS, Catalog, Choice, Listing, Overrides, Policy, PolicySpec, Role, Rule, Tier,
};
pub use watched::{FileAccess, WatchedPath, escape_resource};
