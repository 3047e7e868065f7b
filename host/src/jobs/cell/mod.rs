//! One job's time with the engine. All of it runs on a thread of its own, which it blocks, and with which the
//! engine's client is killed.

mod flags;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbound_policy::Place;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use self::flags::Image;
use super::report::{Cause, Copied, Failure, Output};
use super::terms::Plan;
use super::warden::{Ended, Exit, OWN_DIRECTORY, Order, SOCKET, WARDEN_ARGUMENT};
use super::{JobLog, inputs, output, schema};
use crate::capture::{self, Listeners};
use crate::container::Container;
use crate::engine::{self, Created, Engine, Holder, Invocation, Mounted, Remains, bind, program};
use crate::gateway::Rejection;
use crate::trust::portable;
use crate::{channel, clock};

const START_WITHIN: Duration = Duration::from_secs(120);
const END_WITHIN: Duration = Duration::from_secs(10);
/// For a warden that is slow to report a timeout, or that the job has stalled.
const GRACE: Duration = Duration::from_secs(3);
/// Of a message from the warden.
const MOST_BYTES: usize = 1 << 20;
/// Of what the engine's client says.
const MOST_SAID: u64 = 4096;

pub struct Outcome {
    pub result: Result<Option<Output>, Failure>,
    pub exit_code: Option<i32>,
    pub inputs: Vec<Copied>,
    pub log: Option<JobLog>,
}

/// All that there is to clear away.
struct Cell<'a> {
    plan: &'a Plan,
    container: &'a Arc<Container>,
    engine: Engine,
    remains: Remains,
    holder: Option<Holder>,
    /// Served only once the job has been recorded.
    listeners: Option<Listeners>,
    may_have_workload: bool,
    client: Option<Child>,
}

/// `begin` records the job, just before its command starts. After an error, that has not started.
pub async fn run(
    plan: &Plan,
    container: &Arc<Container>,
    begin: impl Future<Output = Result<(), Rejection>>,
) -> Result<Outcome, Rejection> {
    if let Some(schema) = &plan.manifest.output_schema {
        schema::check(schema, None).map_err(|why| Place::at("output_schema").invalid(why))?;
    }
    let engine = Engine::impatient(plan.engine.as_str());
    let (remains, _lock) =
        Remains::begin_job(&engine, &plan.stage).map_err(|error| not_started(error.into()))?;
    let mut cell = Cell {
        plan,
        container,
        engine,
        remains,
        holder: None,
        listeners: None,
        may_have_workload: false,
        client: None,
    };
    let outcome = cell.run(begin).await;
    cell.clear().await;
    outcome
}

impl Outcome {
    pub fn failed(failure: Failure) -> Self {
        Self { result: Err(failure), exit_code: None, inputs: Vec::new(), log: None }
    }
}

impl Cell<'_> {
    async fn run(
        &mut self,
        begin: impl Future<Output = Result<(), Rejection>>,
    ) -> Result<Outcome, Rejection> {
        let (plan, container) = (self.plan, self.container);
        let (copies, inputs): (Vec<_>, _) =
            inputs::copy_all(plan, &self.remains.directory)?.into_iter().unzip();
        let image = Image::find(&self.engine, &plan.manifest.image_digest)?;
        let mounts = copies
            .iter()
            .zip(&plan.manifest.inputs)
            .map(|(copy, input)| bind(copy, Path::new(&input.mount)));
        let mut line = tokio::select! {
            biased;
            why = cancellation(container) => return Err(Rejection::Unavailable(format!("the job was not started, as {why}"))),
            line = timeout(START_WITHIN, self.start(&image, mounts.collect())) => {
                line.ok().context("the engine does not answer").flatten().map_err(not_started)?
            }
        };
        begin.await?;
        let served =
            self.listeners.take().map(|listeners| capture::serve(container, listeners)).transpose();
        let _served = served.map_err(|error| Rejection::unavailable(error.into()))?;
        let ending = async {
            channel::send(&mut line, &()).await?;
            channel::receive_up_to::<Ended>(&mut line, MOST_BYTES).await
        };
        let ended = tokio::select! {
            ended = ending => ended.map_err(|_| Cause::Crashed.because("the job's container ended before it reported")),
            () = sleep(clock::seconds(plan.limits.seconds) + GRACE) => Err(output::timed_out(plan)),
            why = cancellation(container) => Err(Cause::Cancelled.because(format_args!("the job was stopped, as {why}"))),
        };
        // At once, so that a job that is being stopped sends nothing more.
        container.finish().await;
        Ok(match ended {
            Ok((ended, mut files)) => Outcome {
                result: output::check(plan, &ended, files.pop().map(File::from)),
                exit_code: if let Exit::Status(status) = ended.exit { Some(status) } else { None },
                inputs,
                log: Some(ended.log),
            },
            Err(failure) => Outcome { inputs, ..Outcome::failed(failure) },
        })
    }

    /// Returns the line to a warden that is ready.
    async fn start(&mut self, image: &Image, mounts: Vec<String>) -> Result<UnixStream> {
        let (network, mut environment) = self.connect()?;
        let (plan, name) = (self.plan, self.engine.name);
        let (listener, socket) = self.remains.listen(SOCKET)?;
        let (own, words) = program::in_directory(OWN_DIRECTORY)?;
        let mut create = self.engine.tied_command();
        create
            .args([
                "create",
                &self.remains.workload_flag(),
                &bind(&socket, &Path::new(OWN_DIRECTORY).join(SOCKET)),
            ])
            .args([flags::walls(&self.engine, plan, image)?, mounts, network, own].concat())
            .args(["--entrypoint", &words[0], "--", &image.id])
            .args(&words[1..])
            .arg(WARDEN_ARGUMENT);
        self.may_have_workload = true;
        let created = Created::inspect(&self.engine, &self.engine.finish(&mut create, &[])?.0)?;
        self.check(&created)?;
        let mut command = Command::from(self.engine.tied_command());
        command.args(["start", "--attach", &created.id]);
        // A group of its own, as the terminal's signals are for the host to act on.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let client = self.client.insert(
            command.kill_on_drop(true).spawn().with_context(|| format!("cannot run {name}"))?,
        );
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let mut line = tokio::select! {
            accepted = listener.accept() => accepted?.0,
            _ = client.wait() => bail!("{name} says: {}", said(client).await),
        };
        environment.insert("HOME".to_owned(), "/tmp".to_owned());
        environment.extend(plan.manifest.env.clone());
        let order = Order {
            command: plan.manifest.command.clone(),
            environment,
            output: plan.manifest.output.clone(),
            seconds: plan.limits.seconds.get(),
            memory_bytes: u64::from(plan.limits.memory_mb.get()) << 20,
            processes: flags::processes(plan),
        };
        channel::send(&mut line, &order).await?;
        if let Err(missing) =
            channel::receive_up_to::<Result<(), String>>(&mut line, MOST_BYTES).await?.0
        {
            bail!(
                "{name} did not give it {missing}; an engine without root needs cgroups v2, with cpu, memory and pids delegated"
            );
        }
        Ok(line)
    }

    /// Refuses a container to which the engine's own settings have given more than a job has.
    fn check(&self, created: &Created) -> Result<()> {
        let holder = self.holder.as_ref().map(|holder| &*holder.id);
        let network = holder.map_or("none".to_owned(), |holder| format!("container:{holder}"));
        let directory = self.remains.directory.canonicalize()?;
        let is_expected = |Mounted { source, target, is_writable, .. }: &Mounted| {
            let is_ours = source.canonicalize().is_ok_and(|source| source.starts_with(&directory))
                || target.starts_with(OWN_DIRECTORY);
            // A rootless engine cannot make these, and so mounts the machine's.
            let is_system = source == Path::new("/sys") || source.starts_with("/sys/fs/cgroup");
            (is_ours || is_system) && !is_writable || created.is_engines_own(source, holder)
        };
        let mounts = created.mounts.iter().filter(|mount| !is_expected(mount));
        let extra = mounts
            .map(|mount| &mount.source)
            .chain(&created.devices)
            .next()
            .map(|path| path.display().to_string());
        match created.way_round(&network, &[]).map(|(flag, _)| flag).or(extra) {
            Some(extra) => bail!(
                "{} would give it {extra}; take that out of the engine's settings, such as containers.conf",
                self.engine.name
            ),
            None => Ok(()),
        }
    }

    /// The engine's flags for the network, and the variables that go with it.
    fn connect(&mut self) -> Result<(Vec<String>, BTreeMap<String, String>)> {
        if self.plan.manifest.policy().is_none() {
            return Ok((vec!["--network=none".to_owned()], BTreeMap::new()));
        }
        let mut variables: BTreeMap<OsString, OsString> = self
            .container
            .environment()
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        portable::export(&mut variables);
        let trust = self.remains.directory.join("trust");
        portable::write(&trust, self.container.identity.authority.pem(), &variables)?;
        let (holder, listeners) = Holder::start(
            &self.engine,
            &Invocation::default(),
            &engine::Image::default(),
            &self.remains,
            false,
            None,
        )?;
        let flags =
            vec![format!("--network=container:{}", holder.id), portable::mount_flag(&trust)];
        (self.holder, self.listeners) = (Some(holder), Some(listeners));
        let text = |text: OsString| text.to_string_lossy().into_owned();
        Ok((flags, variables.into_iter().map(|(name, value)| (text(name), text(value))).collect()))
    }

    /// The line to the warden has been closed, so the container is ending by itself.
    async fn clear(mut self) {
        let holder = self.holder.as_ref().map(|holder| holder.id.clone());
        // Docker can then remove both at once. Podman would keep it for the workload's sake.
        self.holder.take_if(|_| !self.engine.is_podman());
        let is_removed = match self.client.take() {
            Some(mut client) => timeout(END_WITHIN, client.wait())
                .await
                .is_ok_and(|status| status.is_ok_and(|status| status.success())),
            None => !self.may_have_workload,
        };
        drop(self.holder.take());
        // A holder that failed to start may be there too.
        match is_removed && holder.is_some() == self.plan.manifest.policy().is_some() {
            true => self.remains.clear_known(&self.engine, holder),
            false => self.remains.clear(&self.engine),
        }
    }
}

async fn said(client: &mut Child) -> String {
    let mut bytes = Vec::new();
    if let Some(stderr) = client.stderr.take() {
        let _ = timeout(GRACE, stderr.take(MOST_SAID).read_to_end(&mut bytes)).await;
    }
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

/// Returns why the job may not go on.
pub async fn cancellation(container: &Container) -> &'static str {
    tokio::select! {
        _ = container.gateway.jobs.cancelled.wait() => "its host was told to end",
        () = container.until(|snapshot| snapshot.condition.is_gone().then_some(())) => "its container was deleted or lost",
    }
}

fn not_started(error: anyhow::Error) -> Rejection {
    Rejection::Unavailable(format!("the job was not started: {error:#}"))
}
