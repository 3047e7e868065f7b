//! The host of a run: the `serve` of its state directory, or else one inside this process.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::Method;
use outbound_policy::WatchedPath;
use tokio::runtime::Runtime;

use super::{Flags, Settings};
use crate::attach::{Admission, Application, Attachment, Followed, Footprint, Link};
use crate::capture::{self, Listeners, Served};
use crate::cli::admin::Connection;
use crate::cli::directories::Directories;
use crate::container::{Adjustments, Container};
use crate::control::{self, Api};
use crate::gateway::{Gateway, Options, Registration, Rejection, Scope};
use crate::history::{RecordFile, Refusals};
use crate::log::{self, Level};
use crate::sandbox::Program;
use crate::store;
use crate::telemetry::Exporter;

pub enum Host {
    Private(Runtime, Arc<Container>),
    Joined(Link, Vec<Followed>),
}

pub enum Serving {
    Private(Runtime, Arc<Container>, (Served, Arc<[WatchedPath]>)),
    Joined(Attachment),
}

pub fn admit(
    flags: &Flags,
    arguments: Vec<OsString>,
    settings: &Settings,
    directories: &Directories,
) -> Result<(Host, Admission)> {
    let application = Application {
        id: settings.id.clone(),
        registration: Registration::default(),
        adjustments: Adjustments::default(),
        program: Program { arguments, environment: std::env::vars_os().collect() },
    };
    if let Some(directory) = &flags.state_dir {
        if let Some(link) = Link::connect(directory)
            .with_context(|| format!("cannot reach the host of {}", directory.display()))?
        {
            if flags.record.is_some() {
                anyhow::bail!(
                    "--record: a running host keeps the history itself; use `outbound audit export`"
                );
            }
            if flags.console {
                let link = Connection::to(directory).client()?.call(
                    Method::POST,
                    "/v1/console/links",
                    None,
                )?;
                show_link(link["url"].as_str().unwrap_or_default());
            }
            return join(link, application, settings);
        }
        if store::is_a_hosts(directory) {
            // A private host would know nothing of that container's lockdown, guards or history.
            anyhow::ensure!(
                flags.id.is_none(),
                "no host is serving {}, which may have a policy for this --id; start `outbound serve`, or leave out --id for a private host",
                directory.display()
            );
            log::line(
                Level::Warn,
                format_args!(
                    "no host is serving {}, so this run has a private one and none of that state",
                    directory.display()
                ),
            );
        }
    }
    if let (None, Some(id), Some(usual)) = (&flags.state_dir, &flags.id, &directories.default_state)
        && std::os::unix::net::UnixStream::connect(usual.join(control::SOCKET_FILE)).is_ok()
    {
        log::line(
            Level::Warn,
            format_args!(
                "this run has a private host, so no policy of the running one holds for {id}; to join that, add --state-dir {}",
                usual.display()
            ),
        );
    }
    let record = flags.record.as_ref().map(|path| {
        RecordFile::open(path).with_context(|| format!("--record: {}", path.display()))
    });
    embed(
        application,
        settings,
        Options {
            cache: directories.cache.clone(),
            record: record.transpose()?,
            has_console: flags.console,
            ..Options::default()
        },
    )
}

fn embed(
    application: Application,
    settings: &Settings,
    options: Options,
) -> Result<(Host, Admission)> {
    let (mut config, has_console) = (settings.file.config.clone(), options.has_console);
    settings.adjustments.apply(&mut config.policy);
    let runtime = Runtime::new().context("cannot start the host's threads")?;
    let gateway = runtime
        .block_on(Gateway::load(&config, options))
        .map_err(|error| error.explained(|invalid| settings.explain(invalid)))?;
    let (container, admission) = runtime
        .block_on(application.admit(&gateway, None, Footprint::default()))
        .map_err(|rejection| match rejection {
            Rejection::Invalid(invalid) => settings.explain(&invalid),
            rejection => rejection.into(),
        })?;
    if has_console {
        let link = runtime.block_on(Api::new(gateway.clone(), None).link(Scope::Admin, None, None));
        show_link(&link.context("--console: cannot listen on loopback")?.url);
        runtime.spawn(gateway.clone().keep_state());
    }
    runtime.spawn(Exporter::run(gateway.clone()));
    runtime.spawn(gateway.keep_tidy());
    Ok((Host::Private(runtime, container), admission))
}

/// Even with `--quiet`, as it was asked for.
fn show_link(url: &str) {
    log::write(&format!("outbound: the console is at {url}\n"));
}

/// The run's own policy and secrets become the container's. The rest is the host's to say.
fn join(
    link: Link,
    mut application: Application,
    settings: &Settings,
) -> Result<(Host, Admission)> {
    let (registration, secrets) =
        settings.file.registration(|invalid| settings.explain(invalid))?;
    application.registration = registration;
    application.adjustments = settings.adjustments.clone();
    let admission = link.join(application)?.map_err(|invalid| settings.explain(&invalid))?;
    Ok((Host::Joined(link, secrets), admission))
}

impl Host {
    pub fn is_joined(&self) -> bool {
        matches!(self, Self::Joined(..))
    }

    pub fn serve(self, id: &str, admission: &Admission, listeners: Listeners) -> Result<Serving> {
        Ok(match self {
            Self::Private(runtime, container) => {
                let watcher = runtime.block_on(container.add_watcher(admission.watched.clone()))?;
                let served = runtime.block_on(async { capture::serve(&container, listeners) })?;
                runtime.block_on(container.sync_inbound());
                Serving::Private(runtime, container, (served, watcher))
            }
            Self::Joined(link, secrets) => Serving::Joined(link.attach(
                id.to_owned(),
                admission.incarnation.clone(),
                listeners,
                secrets,
            )?),
        })
    }
}

impl Serving {
    /// What the container was refused.
    pub fn end(self) -> Refusals {
        match self {
            Self::Private(runtime, container, served) => {
                drop(served);
                runtime.block_on(container.gateway.close());
                // A look-up that hangs must not hold up the exit.
                runtime.shutdown_background();
                container.refusals.list()
            }
            Self::Joined(attachment) => attachment.leave(),
        }
    }
}
