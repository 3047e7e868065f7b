use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::check_name;
use super::history::whole;
use crate::{Invalid, Pattern, Place};

/// On what terms a host runs jobs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table such as { engine = \"podman\" }"
)]
pub struct JobsConfig {
    /// It has a folder for each tenant. By default, `inputs` in the state directory.
    pub inputs: Option<PathBuf>,
    /// By default, the first that is installed.
    pub engine: Option<EngineName>,
    /// How long a result and its log are kept.
    pub keep_seconds: NonZeroU32,
    /// How many run at once. More wait.
    pub concurrent: NonZeroU32,
    pub most: JobLimits,
    pub each_tenant: EachTenant,
    pub tenants: BTreeMap<String, Tenant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    Docker,
    Podman,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table such as { seconds = 600 }"
)]
pub struct JobLimits {
    pub seconds: NonZeroU32,
    pub cpus: f64,
    pub memory_mb: NonZeroU32,
    pub processes: NonZeroU32,
    pub disk_mb: NonZeroU32,
    pub output_mb: NonZeroU32,
    /// Of all inputs together.
    pub input_mb: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table such as { concurrent = 2 }"
)]
pub struct EachTenant {
    /// By default, as many as the host runs.
    pub concurrent: Option<NonZeroU32>,
    /// Those that wait for a result.
    pub calls: NonZeroU32,
    /// Once its results take this much, no job of its starts.
    pub keep_mb: NonZeroU32,
}

/// What the `network` of a tenant's manifest may use.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `hosts`, `secrets` or `handlers`")]
pub struct Tenant {
    pub hosts: Vec<Pattern>,
    pub secrets: Vec<String>,
    /// Besides the stock ones.
    pub handlers: Vec<String>,
}

impl EngineName {
    pub const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

impl JobLimits {
    /// The least that an engine takes.
    pub const LEAST_CPUS: f64 = 0.01;
    /// A result is held in memory, and is one record of the state.
    const MOST_OUTPUT_MB: u32 = 100;
}

impl JobsConfig {
    pub(super) fn check(&self, place: &Place) -> Result<(), Invalid> {
        if !(JobLimits::LEAST_CPUS..).contains(&self.most.cpus) {
            return Err(place.key("most").key("cpus").invalid("give a number from 0.01"));
        } else if self.most.output_mb.get() > JobLimits::MOST_OUTPUT_MB {
            let why = format!(
                "a result has at most {} MiB; have the job upload what is larger",
                JobLimits::MOST_OUTPUT_MB
            );
            return Err(place.key("most").key("outputMb").invalid(why));
        }
        self.tenants.keys().try_for_each(|name| {
            check_name(name).map_err(|why| place.key("tenants").key(name).invalid(why))
        })
    }
}

impl Default for JobsConfig {
    fn default() -> Self {
        Self {
            inputs: None,
            engine: None,
            keep_seconds: whole(7 * 24 * 3600),
            concurrent: whole(4),
            most: JobLimits::default(),
            each_tenant: EachTenant::default(),
            tenants: BTreeMap::new(),
        }
    }
}

impl Default for JobLimits {
    fn default() -> Self {
        Self {
            seconds: whole(3600),
            cpus: 4.0,
            memory_mb: whole(4096),
            processes: whole(1024),
            disk_mb: whole(4096),
            output_mb: whole(32),
            input_mb: whole(1024),
        }
    }
}

impl Default for EachTenant {
    fn default() -> Self {
        Self { concurrent: None, calls: whole(256), keep_mb: whole(10 * 1024) }
    }
}
