//! A host that has the state for the length of one command.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, to_value};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::{Ask, Flags};
use crate::cli::config::ConfigFile;
use crate::cli::directories::COMPILED;
use crate::cli::state::{LEASE, Opened, Place};
use crate::gateway::{Gateway, Options};
use crate::telemetry::Exporter;

pub struct Host {
    runtime: Runtime,
    gateway: Arc<Gateway>,
    _lock: std::fs::File,
}

impl Host {
    pub fn start(flags: &Flags, directory: &Path) -> Result<Self> {
        crate::cli::harden_host()?;
        let mut file = ConfigFile::read(flags.config.as_deref())?;
        if flags.config.is_none() {
            // The state may be that of a `serve` which keeps more than the usual.
            let config = &mut file.config;
            (config.history.keep_entries, config.history.keep_denials) =
                (NonZeroU32::MAX, u32::MAX);
        }
        let Opened { directory, state, lock, .. } =
            Place::of_directory(directory, flags.key_file.clone()).open_for_host(LEASE)?;
        let options = Options {
            cache: Some(directory.join(COMPILED)),
            state: Some(state),
            directory: Some(directory),
            is_brief: true,
            ..Options::default()
        };
        let runtime = Runtime::new().context("cannot start the host's threads")?;
        let loaded = runtime.block_on(Gateway::load(&file.config, options));
        let gateway = loaded.map_err(|error| error.explained(|invalid| file.explain(invalid)))?;
        Ok(Self { runtime, gateway, _lock: lock })
    }

    pub fn answer(self, ask: Ask) -> Result<Value> {
        let (gateway, _log) = (&self.gateway, crate::log::Background::start(None));
        let answer = self.runtime.block_on(async {
            for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
                let (mut signals, gateway) = (signal(kind)?, gateway.clone());
                tokio::spawn(async move {
                    signals.recv().await;
                    gateway.jobs.cancel_all().await;
                });
            }
            tokio::spawn(Exporter::run(gateway.clone()));
            gateway.clone().clear_after_jobs().await;
            gateway.drop_expired_results().await;
            for container in gateway.containers() {
                gateway.end_abandoned_job(&container).await;
            }
            anyhow::Ok(match ask {
                Ask::Run(submission) => to_value(gateway.run_job(*submission).await?)?,
                Ask::Show(key) => to_value(gateway.job(&key).await?.report)?,
                Ask::Log(key) => to_value(gateway.job(&key).await?.into_log()?)?,
            })
        });
        self.runtime.block_on(gateway.close());
        self.runtime.shutdown_background();
        answer
    }
}
