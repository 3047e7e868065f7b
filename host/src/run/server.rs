//! The server for a run: the `outbound serve` of its state directory, or else a private one in this
//! process.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::Method;
use outbound_common::{Rejection, log};
use outbound_control::api::Api;
use outbound_control::attach::{
    Attachment, JoinRequest, JoinResponse, ProtectedResources, ServerConnection, WatchedSecret,
};
use outbound_control::registry::Registration;
use outbound_control::server::{Mode, Server};
use outbound_ipc::Listeners;
use outbound_policy::WatchedPath;
use outbound_proxy::container::{Adjustments, Container};
use outbound_proxy::history::{RecordFile, Refusals, RunTally};
use outbound_proxy::intercept::ServedListeners;
use outbound_sandbox::process::Program;
use outbound_store::Scope;
use tokio::runtime::Runtime;
use tracing::warn;

use super::{Flags, Settings};
use crate::admin::Connection;
use crate::directories::Directories;
use crate::shell;

pub enum RunServer {
    Private(Runtime, Arc<Server>, Arc<Container>),
    Joined(ServerConnection, Vec<WatchedSecret>),
}

pub enum RunningServer {
    Private(Runtime, Arc<Server>, Arc<Container>, RunTally, (ServedListeners, Arc<[WatchedPath]>)),
    Joined(Attachment),
}

pub fn admit(
    flags: &Flags,
    arguments: Vec<OsString>,
    settings: &Settings,
    directories: &Directories,
) -> Result<(RunServer, JoinResponse)> {
    let application = JoinRequest {
        id: settings.id.clone(),
        registration: Registration::default(),
        adjustments: Adjustments::default(),
        program: Program { arguments, environment: std::env::vars_os().collect() },
    };
    if let Some(directory) = &flags.state_dir {
        if let Some(link) = ServerConnection::connect(directory)
            .with_context(|| format!("cannot connect to the server of {}", directory.display()))?
        {
            if flags.record.is_some() {
                anyhow::bail!(
                    "--record: a running server keeps the history itself; use `outbound audit export`"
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
        if outbound_common::paths::is_state_directory(directory) {
            // A private server would not apply that container's lockdown, guards or history.
            anyhow::ensure!(
                flags.id.is_none(),
                "no server is running in {}, which may have a policy for this --id; start `outbound serve`, or leave out --id to use a private server",
                directory.display()
            );
            warn!(
                "no server is running in {}, so this run uses a private server without that state",
                directory.display()
            );
        }
    }
    if let (None, Some(id), Some(default)) =
        (&flags.state_dir, &flags.id, &directories.default_state)
        && std::os::unix::net::UnixStream::connect(
            default.join(outbound_common::paths::CONTROL_SOCKET),
        )
        .is_ok()
    {
        warn!(
            "this run uses a private server, so the running server's policy does not apply to {id}; to join that server, add --state-dir {}",
            shell::quote_path(default)
        );
    }
    let record = flags.record.as_ref().map(|path| {
        RecordFile::open(path).with_context(|| format!("--record: {}", path.display()))
    });
    start_private(
        application,
        settings,
        directories.cache.clone(),
        Mode::Run { record: record.transpose()?, has_console: flags.console },
    )
}

fn start_private(
    application: JoinRequest,
    settings: &Settings,
    cache: Option<PathBuf>,
    mode: Mode,
) -> Result<(RunServer, JoinResponse)> {
    let (mut config, has_console) =
        (settings.file.config.clone(), matches!(mode, Mode::Run { has_console: true, .. }));
    settings.adjustments.apply(&mut config.policy);
    let runtime = Runtime::new().context("cannot start the server's threads")?;
    let server = runtime
        .block_on(Server::load(&config, cache, mode))
        .map_err(|error| error.explained(|invalid| settings.explain(invalid)))?;
    let (container, admission) = runtime
        .block_on(application.admit(&server, None, ProtectedResources::default()))
        .map_err(|rejection| match rejection {
            Rejection::Invalid(invalid) => settings.explain(&invalid),
            rejection => rejection.into(),
        })?;
    if has_console {
        let link =
            runtime.block_on(Api::new(server.clone(), None).create_link(Scope::Admin, None, None));
        show_link(&link.context("--console: cannot listen on loopback")?.url);
        runtime.spawn(server.clone().run_state_sync());
    }
    runtime.spawn(server.clone().export());
    runtime.spawn(server.clone().run_cleanup());
    Ok((RunServer::Private(runtime, server, container), admission))
}

/// Prints even with `--quiet`, because the user asked for the link.
fn show_link(url: &str) {
    log::write(&format!("outbound: the console is at {url}\n"));
}

/// Registers the run's policy and secrets as the container's own. All other settings come from the
/// server.
fn join(
    link: ServerConnection,
    mut application: JoinRequest,
    settings: &Settings,
) -> Result<(RunServer, JoinResponse)> {
    let (registration, secrets) =
        settings.file.registration(|invalid| settings.explain(invalid))?;
    application.registration = registration;
    application.adjustments = settings.adjustments.clone();
    let admission = link.join(application)?.map_err(|invalid| settings.explain(&invalid))?;
    Ok((RunServer::Joined(link, secrets), admission))
}

impl RunServer {
    pub fn is_joined(&self) -> bool {
        matches!(self, Self::Joined(..))
    }

    pub fn serve(
        self,
        id: &str,
        admission: &JoinResponse,
        listeners: Listeners,
    ) -> Result<RunningServer> {
        Ok(match self {
            Self::Private(runtime, server, container) => {
                let watcher = runtime.block_on(container.add_watcher(admission.watched.clone()))?;
                let run = container.refusals.begin_run();
                let served = runtime.block_on(async {
                    outbound_proxy::intercept::serve_listeners(&container, listeners)
                })?;
                runtime.block_on(container.sync_inbound());
                RunningServer::Private(runtime, server, container, run, (served, watcher))
            }
            Self::Joined(link, secrets) => RunningServer::Joined(link.attach(
                id.to_owned(),
                admission.incarnation.clone(),
                listeners,
                secrets,
            )?),
        })
    }
}

impl RunningServer {
    /// Stops serving, and returns what was denied or failed during the run.
    pub fn end(self) -> Refusals {
        match self {
            Self::Private(runtime, server, container, run, served) => {
                drop(served);
                runtime.block_on(server.close());
                // A DNS lookup that hangs must not delay the exit.
                runtime.shutdown_background();
                let refusals = container.summarize(&run);
                // The process is about to exit. Dropping a pooled HTTP/2 connection would wake its
                // task, which the stopped runtime drops on the spot, under that connection's lock.
                std::mem::forget((server, container));
                refusals
            }
            Self::Joined(attachment) => attachment.detach(),
        }
    }
}
