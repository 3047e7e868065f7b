use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::invalid::{Invalid, Place};
use crate::{Host, Pattern, PatternMap};

/// How the host reaches origins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of upstream settings"
)]
pub struct UpstreamConfig {
    /// PEM files of roots to trust besides the system's.
    pub ca_files: Vec<PathBuf>,
    /// Where to connect in place of a destination, by pattern as written.
    pub connect_to: BTreeMap<String, ConnectTarget>,
    /// Special addresses that may be dialled.
    pub allow_private: Vec<Pattern>,
}

/// The right-hand side of `connectTo`. Without a port, the request's own is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectTarget {
    pub host: Host,
    pub port: Option<u16>,
}

impl UpstreamConfig {
    /// `connectTo`, indexed.
    pub fn routes(&self) -> Result<PatternMap<ConnectTarget>, Invalid> {
        PatternMap::parse(&self.connect_to, &Place::at("upstream").key("connectTo"), |target, _| {
            Ok(target.clone())
        })
    }

    pub(super) fn check(&self, place: &Place) -> Result<(), Invalid> {
        self.routes()?;
        match self.allow_private.iter().position(|pattern| !pattern.is_network()) {
            Some(index) => Err(place.key("allowPrivate").index(index).invalid(
                "this list holds addresses, not names; write one like \"10.1.0.0/16\", or route the name with `connectTo`",
            )),
            None => Ok(()),
        }
    }
}

impl FromStr for ConnectTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Host::with_port(text) {
            Ok((host, port)) => Ok(Self { host, port }),
            Err(error) => Err(format!(
                "cannot connect to {text:?}: {error}; write it like \"127.0.0.1:8443\""
            )),
        }
    }
}

impl<'de> Deserialize<'de> for ConnectTarget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::from_text(deserializer)
    }
}
