//! The process that is the container's host, or its way to one, for as long as the container runs.

use std::fs::File;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use signal_hook::iterator::Signals;

use super::mounts::{self, Bind};
use super::{ClientEnded, Flags, Report, refusals, workload};
use crate::attach::Admission;
use crate::capture::Role;
use crate::channel::Channel;
use crate::cli::directories::Directories;
use crate::cli::run::host::Serving;
use crate::cli::run::settings::{Settings, patterns};
use crate::cli::run::{self, environment, publish, summary};
use crate::cli::view::{Access, Plan};
use crate::engine::mounts::Request;
use crate::engine::{Created, Engine, Holder, Image, Invocation, Remains};
use crate::files::watch::Questions;
use crate::log;

struct Kept {
    holder: Holder,
    serving: Serving,
    admission: Admission,
    start: Report,
}

enum Event {
    ClientEnded,
    WorkloadEnded,
    /// Whoever started it was killed, or this process is told to end.
    Abandoned,
}

pub fn main(engine: &Engine, flags: &Flags, invocation: &Invocation, line: Channel) -> ! {
    let line = Arc::new(line);
    let report = keep(engine, flags, invocation, &line)
        .map_or_else(|error| Report::Failed(format!("{error:#}")), |()| Report::Done);
    let _ = line.send(&report);
    std::process::exit(0)
}

fn keep(
    engine: &Engine,
    flags: &Flags,
    invocation: &Invocation,
    line: &Arc<Channel>,
) -> Result<()> {
    let mut settings = Settings::gather(&flags.run)?;
    settings.adjustments.peers = patterns("--peer", &flags.peer)?;
    let directories = Directories::prepare(flags.run.state_dir.as_deref())?;
    let image = engine.find_image(invocation)?;
    let (remains, _lock) = Remains::begin(engine, &directories.stage, invocation.removes())?;
    let prepared =
        prepare(engine, flags, (invocation, &image), (&settings, &directories), &remains);
    let kept = prepared.inspect_err(|_| remains.clear(engine))?;

    let background = log::Background::start(None);
    let has_ended = outlive(engine, &kept.start, &remains, line).unwrap_or(false);
    // First, so that a workload which has not started yet cannot.
    let files = kept.holder.finish();
    match has_ended && !invocation.has("rmi") {
        true => remains.clear_all_but_workload(engine),
        false => remains.clear(engine),
    }
    if invocation.has("rmi") {
        // Another container may still use it.
        let _ = engine.call(&["rmi", "--", &invocation.image]);
    }
    let refusals = kept.serving.end();
    drop(background);
    if !flags.run.verbosity.quiet {
        log::write(&summary::describe(&refusals, &kept.admission, &settings.id));
    }
    summary::tell_files(&files);
    Ok(())
}

/// All up to the start of the workload. What can be refused is, before that starts.
fn prepare(
    engine: &Engine,
    flags: &Flags,
    (typed, image): (&Invocation, &Image),
    (settings, directories): (&Settings, &Directories),
    remains: &Remains,
) -> Result<Kept> {
    let (flags, scratch) = (&flags.run, &remains.directory);
    // Its own forwarder connects from inside the container, where the rules would take it for the workload.
    let publishes_for_engine = engine.is_podman() && !nix::unistd::geteuid().is_root();
    let taken_over = if publishes_for_engine { workload::publications(typed)? } else { Vec::new() };
    let published = publish::listen(&[flags.publish.clone(), taken_over].concat())?;
    let words = [flags.command.clone(), workload::read_variable_files(typed)?].concat();
    let binds = Bind::all_of(typed, !engine.is_podman())?;
    let mut projects: Vec<_> = binds.iter().filter_map(Bind::project).collect();
    let access = Access::new(&flags.files, &settings.file, &projects)?;
    projects.retain(|project| !access.is_exposed(project));
    let (mut plan, host, admission) = run::admit(flags, words, settings, directories, || {
        Plan::for_mounts(&projects, access, directories)
    })?;
    plan.watch(
        &admission,
        Some(&binds.iter().filter_map(Bind::alias).collect::<Vec<_>>()),
        host.is_joined(),
    )?;
    let (words, variable_files) = admission.program.arguments.split_at(flags.command.len());
    let (mut invocation, has_values) = (Invocation::parse(words)?, words != flags.command);
    if has_values {
        environment::blank_own_arguments()?;
    }
    invocation.flags.retain(|flag| !(publishes_for_engine && flag.name == "publish"));
    let mut environment = environment::without_the_hosts(&admission, settings);
    // Otherwise the container gets only the variables that are named for it.
    let named: Vec<_> =
        invocation.values("env").map(str::to_owned).chain(flags.env.clone()).collect();
    let withheld = if invocation.has("env-host") {
        environment::withhold_credentials(&mut environment, &named)
    } else {
        Vec::new()
    };
    summary::tell_withheld(&withheld, &plan.env_files, &plan.rules.git_credentials);
    let mut rules = plan.into_view(directories).rules;
    rules.hidden.push(directories.stage.clone());
    let served = binds.iter().filter_map(|bind| {
        Some(bind.served(&rules).transpose()?.map(|directory| (bind, directory)))
    });
    let served = served.collect::<Result<Vec<_>>>()?;
    let request = (!served.is_empty()).then(|| Request {
        directories: served.iter().map(|(_, directory)| directory.to_path_buf()).collect(),
        rules: rules.clone(),
        spare: directories.stage.join("mounts"),
    });
    let added = [
        flags.env.iter().map(|name| format!("--env={name}")).collect(),
        workload::confining_flags(engine, &invocation),
        workload::trust_flags(&invocation, variable_files, image, &admission, scratch)?,
    ];

    // From here on there is something to clear up, so the terminal's signals must not end this process.
    nix::unistd::setsid()?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing))?;
    if let Some(name) = invocation.values("name").last().filter(|_| invocation.has("replace")) {
        remains.clear_earlier(engine, name);
    }
    let (holder, mut listeners) =
        Holder::start(engine, &invocation, image, remains, admission.has_peers, request)?;
    for (position, (bind, directory)) in served.iter().enumerate() {
        let points = holder.mounts.as_ref().context("the bind mounts are not served")?;
        bind.redirect(&mut invocation, directory, &points.join(position.to_string()));
    }
    if holder.mounts.is_none() {
        // So that the host refuses a later rule about files, which would never fire.
        listeners.add(Role::Files(admission.watched.clone()), Questions::<()>::new()?.1);
    }
    listeners.append(published);
    crate::cli::harden_host()?;

    let network = format!("container:{}", holder.id);
    let mut create = engine.tied_command();
    create
        .env_clear()
        .envs(environment)
        .args(["create", &remains.workload_flag()])
        .args(workload::own_flags(engine, &invocation, variable_files, scratch)?)
        .args(added.concat())
        .args([&format!("--network={network}"), "--", &invocation.image])
        .args(&invocation.command);

    // First, as the engine may open files in the mounts that are served.
    let serving = host.serve(&settings.id, &admission, listeners)?;
    let checked = engine.finish(&mut create, &[]).and_then(|(id, warnings)| {
        log::write(&warnings);
        let created = Created::inspect(engine, &id)?;
        refusals::check_created(&created, &network, &invocation)?;
        mounts::check_created(&created, &binds, &rules, &holder, scratch)?;
        Ok(Report::Start { id: created.id, directory: scratch.clone(), has_values })
    });
    match checked {
        Ok(start) => Ok(Kept { holder, serving, admission, start }),
        Err(error) => {
            holder.finish();
            serving.end();
            Err(error)
        }
    }
}

/// Has the client started, and waits. Says whether the workload has ended by itself.
fn outlive(
    engine: &Engine,
    start: &Report,
    remains: &Remains,
    line: &Arc<Channel>,
) -> Result<bool> {
    let (tell, events) = mpsc::channel();
    let watch = |wait: Box<dyn FnOnce() -> Event + Send>| {
        let tell = tell.clone();
        std::thread::Builder::new().spawn(move || tell.send(wait()))
    };
    let (mut signals, parent) =
        (Signals::new([libc::SIGHUP, libc::SIGINT, libc::SIGTERM])?, line.clone());
    watch(Box::new(move || {
        signals.forever().next();
        Event::Abandoned
    }))?;
    watch(Box::new(move || match parent.receive() {
        Ok((ClientEnded { has_failed: false }, _)) => Event::ClientEnded,
        _ => Event::Abandoned,
    }))?;
    line.send(start)?;
    let Event::ClientEnded = events.recv()? else { return Ok(false) };
    let Some(id) = remains.running(engine) else { return Ok(true) };

    // The client has detached. Whoever reads its output waits for this process's too.
    rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    line.send(&Report::Done)?;
    let mut waiting = engine.tied_command().args(["wait", &id]).spawn()?;
    watch(Box::new(move || {
        if waiting.wait().is_ok_and(|status| status.success()) {
            Event::WorkloadEnded
        } else {
            Event::Abandoned
        }
    }))?;
    // Podman may not have removed it yet, and keeps the holder until it has.
    Ok(matches!(events.recv()?, Event::WorkloadEnded) && !engine.is_podman())
}
