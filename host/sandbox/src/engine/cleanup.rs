//! Removes the containers and files that a run creates.
//!
//! Each run has a directory, which its supervisor keeps locked, and its containers are labelled
//! with the directory's name. So any process that finds the directory unlocked can clean up the
//! run.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use outbound_common::random;

use super::client::Engine;

const NETNS_CONTAINER_LABEL: &str = "outbound.holder";
const WORKLOAD_LABEL: &str = "outbound.workload";
/// A directory younger than this may be unlocked only because it has just been created.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct Cleanup {
    pub directory: PathBuf,
    /// Whether the workload is to be removed, and not only stopped.
    removes_workload: bool,
}

impl Cleanup {
    /// Creates the directory for a run, and also returns its lock. First cleans up abandoned runs.
    pub fn begin(
        engine: &Engine,
        stage: &Path,
        removes_workload: bool,
    ) -> io::Result<(Self, File)> {
        Self::clear_abandoned(engine, stage, false, GRACE_PERIOD);
        Self::make(engine, stage, removes_workload)
    }

    /// Like [`Self::begin`], but workloads are always removed, including those of abandoned runs.
    pub fn begin_job(engine: &Engine, stage: &Path) -> io::Result<(Self, File)> {
        Self::clear_abandoned(engine, stage, true, GRACE_PERIOD);
        Self::make(engine, stage, true)
    }

    fn make(engine: &Engine, stage: &Path, removes_workload: bool) -> io::Result<(Self, File)> {
        let directory = stage.join(engine.name).join(random::hex::<6>());
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok((Self::at(directory, removes_workload), lock))
    }

    /// Cleans up runs whose processes were all killed, and that are at least `min_age` old.
    pub fn clear_abandoned(
        engine: &Engine,
        stage: &Path,
        removes_workload: bool,
        min_age: Duration,
    ) {
        for found in fs::read_dir(stage.join(engine.name)).into_iter().flatten().flatten() {
            let modified = found.metadata().and_then(|found| found.modified());
            let is_old = modified.is_ok_and(|time| time.elapsed().unwrap_or_default() >= min_age);
            if let Some(_lock) =
                File::open(found.path()).ok().filter(|lock| is_old && lock.try_lock().is_ok())
            {
                Self::at(found.path(), removes_workload).clear(engine);
            }
        }
    }

    /// Creates a socket in the directory that any user in a container can connect to. Also returns
    /// its path.
    pub fn listen(&self, name: &str) -> io::Result<(UnixListener, PathBuf)> {
        // Bind through `/proc`, because a socket's path is limited to about 100 bytes.
        let (directory, socket) = (File::open(&self.directory)?, self.directory.join(name));
        let listener =
            UnixListener::bind(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))?;
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
        Ok((listener, socket))
    }

    pub fn at(directory: PathBuf, removes_workload: bool) -> Self {
        Self { directory, removes_workload }
    }

    /// The network namespace container is named after the workload, because the engine lists the
    /// published ports under it.
    pub(crate) fn netns_container_flags(&self, workload: Option<&str>) -> [String; 2] {
        let name = format!("--name={}-network-{}", workload.unwrap_or("outbound"), self.name());
        [name, format!("--label={}", self.label(NETNS_CONTAINER_LABEL))]
    }

    pub fn workload_flag(&self) -> String {
        format!("--label={}", self.label(WORKLOAD_LABEL))
    }

    /// The workload's container ID, if it is running.
    pub fn running_workload(&self, engine: &Engine) -> Option<String> {
        find(engine, &self.label(WORKLOAD_LABEL), &[]).pop()
    }

    pub fn clear(&self, engine: &Engine) {
        run_on_containers(engine, &["kill"], self.running_workload(engine).into_iter().collect());
        let which: &[_] = match (self.removes_workload, engine.is_podman()) {
            (true, _) => &["--all"],
            // Always remove a container that never started, because it may not have been checked.
            (false, true) => &["--all", "--filter=status=created", "--filter=status=initialized"],
            (false, false) => &["--all", "--filter=status=created"],
        };
        let workloads = find(engine, &self.label(WORKLOAD_LABEL), which);
        run_on_containers(engine, &[removal(engine), &["--volumes"]].concat(), workloads);
        self.clear_all_but_workload(engine);
    }

    /// Cleans up any earlier run whose workload has this name, to free its ports.
    pub fn clear_earlier(&self, engine: &Engine, name: &str) {
        let label = format!("--format={{{{index .Config.Labels \"{WORKLOAD_LABEL}\"}}}}");
        let earlier =
            engine.call(&["container", "inspect", &label, "--", name]).unwrap_or_default();
        if !earlier.is_empty() && earlier.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Self::at(self.directory.with_file_name(earlier), true).clear(engine);
        }
    }

    pub fn clear_all_but_workload(&self, engine: &Engine) {
        let netns_containers = try_find(engine, &self.label(NETNS_CONTAINER_LABEL), &["--all"]);
        let has_answered = netns_containers.is_some();
        run_on_containers(engine, removal(engine), netns_containers.unwrap_or_default());
        if engine.is_podman() {
            // Podman keeps a network namespace container for as long as its workload exists, so
            // earlier runs may have left some.
            run_on_containers(
                engine,
                &["rm"],
                find(engine, NETNS_CONTAINER_LABEL, &["--all", "--filter=status=exited"]),
            );
        }
        let _ = fs::remove_dir_all(&self.directory);
        // If the engine is down, keep the directory. A later run needs its name to find the
        // containers.
        if !has_answered {
            let _ = fs::create_dir(&self.directory);
        }
    }

    /// A faster cleanup for when the workload is known to be gone. Listing the engine's containers
    /// takes longer than many jobs do.
    pub fn clear_known(&self, engine: &Engine, netns_container: Option<String>) {
        run_on_containers(engine, removal(engine), netns_container.into_iter().collect());
        let _ = fs::remove_dir_all(&self.directory);
    }

    fn name(&self) -> std::borrow::Cow<'_, str> {
        self.directory.file_name().unwrap_or_default().to_string_lossy()
    }

    fn label(&self, key: &str) -> String {
        format!("{key}={}", self.name())
    }
}

fn removal(engine: &Engine) -> &'static [&'static str] {
    if engine.is_podman() { &["rm", "--force", "--time=0"] } else { &["rm", "--force"] }
}

fn find(engine: &Engine, label: &str, flags: &[&str]) -> Vec<String> {
    try_find(engine, label, flags).unwrap_or_default()
}

fn try_find(engine: &Engine, label: &str, flags: &[&str]) -> Option<Vec<String>> {
    let listed =
        engine.call(&[&["ps", "--quiet", &format!("--filter=label={label}")], flags].concat());
    Some(listed.ok()?.lines().map(str::to_owned).collect())
}

/// Ignores failures, because the engine may be stopping or removing the same containers itself.
fn run_on_containers(engine: &Engine, verb: &[&str], containers: Vec<String>) {
    if !containers.is_empty() {
        let _ = engine.call(
            &verb.iter().copied().chain(containers.iter().map(String::as_str)).collect::<Vec<_>>(),
        );
    }
}
