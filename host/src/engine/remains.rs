//! All that one run leaves with the engine and on disk, and how it is cleared away.
//!
//! A run has a directory, which its keeper holds a lock on, and its containers have the directory's name
//! as a label. So whoever finds the directory unlocked can clear up.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::client::Engine;
use crate::random;

const HOLDER_LABEL: &str = "outbound.holder";
const WORKLOAD_LABEL: &str = "outbound.workload";
/// Until then, a directory may be unlocked because it has only just been made.
const NEW_FOR: Duration = Duration::from_secs(2);

pub struct Remains {
    pub directory: PathBuf,
    /// Whether the workload is to be removed, and not only stopped.
    removes: bool,
}

impl Remains {
    /// With the lock. It first clears up after the runs whose every process was killed.
    pub fn begin(engine: &Engine, stage: &Path, removes: bool) -> io::Result<(Self, File)> {
        Self::clear_abandoned(engine, stage, false, NEW_FOR);
        Self::make(engine, stage, removes)
    }

    /// The same where every workload is to be removed.
    pub fn begin_job(engine: &Engine, stage: &Path) -> io::Result<(Self, File)> {
        Self::clear_abandoned(engine, stage, true, NEW_FOR);
        Self::make(engine, stage, true)
    }

    fn make(engine: &Engine, stage: &Path, removes: bool) -> io::Result<(Self, File)> {
        let directory = stage.join(engine.name).join(random::hex::<6>());
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok((Self::at(directory, removes), lock))
    }

    /// Clears up after the runs whose every process was killed, and that are at least so old.
    pub fn clear_abandoned(engine: &Engine, stage: &Path, removes: bool, least: Duration) {
        for found in fs::read_dir(stage.join(engine.name)).into_iter().flatten().flatten() {
            let modified = found.metadata().and_then(|found| found.modified());
            let is_old = modified.is_ok_and(|time| time.elapsed().unwrap_or_default() >= least);
            if let Some(_lock) =
                File::open(found.path()).ok().filter(|lock| is_old && lock.try_lock().is_ok())
            {
                Self::at(found.path(), removes).clear(engine);
            }
        }
    }

    /// A socket in the directory, for any user of a container to connect to, and its path.
    pub fn listen(&self, name: &str) -> io::Result<(UnixListener, PathBuf)> {
        // By a short path, as that of a socket has only a hundred bytes.
        let (directory, socket) = (File::open(&self.directory)?, self.directory.join(name));
        let listener =
            UnixListener::bind(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))?;
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
        Ok((listener, socket))
    }

    pub fn at(directory: PathBuf, removes: bool) -> Self {
        Self { directory, removes }
    }

    /// The holder is named after the workload, as it is the one that shows the published ports.
    pub fn holder_flags(&self, workload: Option<&str>) -> [String; 2] {
        let name = format!("--name={}-network-{}", workload.unwrap_or("outbound"), self.name());
        [name, format!("--label={}", self.label(HOLDER_LABEL))]
    }

    pub fn workload_flag(&self) -> String {
        format!("--label={}", self.label(WORKLOAD_LABEL))
    }

    /// The ID of the workload, while it runs.
    pub fn running(&self, engine: &Engine) -> Option<String> {
        find(engine, &self.label(WORKLOAD_LABEL), &[]).pop()
    }

    pub fn clear(&self, engine: &Engine) {
        apply(engine, &["kill"], self.running(engine).into_iter().collect());
        let which: &[_] = match (self.removes, engine.is_podman()) {
            (true, _) => &["--all"],
            // One that has never started may not have been checked.
            (false, true) => &["--all", "--filter=status=created", "--filter=status=initialized"],
            (false, false) => &["--all", "--filter=status=created"],
        };
        let workloads = find(engine, &self.label(WORKLOAD_LABEL), which);
        apply(engine, &[removal(engine), &["--volumes"]].concat(), workloads);
        self.clear_all_but_workload(engine);
    }

    /// Clears away the run whose workload has this name, if there is one, so that its ports are free.
    pub fn clear_earlier(&self, engine: &Engine, name: &str) {
        let label = format!("--format={{{{index .Config.Labels \"{WORKLOAD_LABEL}\"}}}}");
        let earlier =
            engine.call(&["container", "inspect", &label, "--", name]).unwrap_or_default();
        if !earlier.is_empty() && earlier.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Self::at(self.directory.with_file_name(earlier), true).clear(engine);
        }
    }

    pub fn clear_all_but_workload(&self, engine: &Engine) {
        let holders = try_find(engine, &self.label(HOLDER_LABEL), &["--all"]);
        let has_answered = holders.is_some();
        apply(engine, removal(engine), holders.unwrap_or_default());
        if engine.is_podman() {
            // It keeps a holder for as long as the workload that joined it is there.
            apply(
                engine,
                &["rm"],
                find(engine, HOLDER_LABEL, &["--all", "--filter=status=exited"]),
            );
        }
        let _ = fs::remove_dir_all(&self.directory);
        // Its name is all that a later run could find the containers by.
        if !has_answered {
            let _ = fs::create_dir(&self.directory);
        }
    }

    /// Where the workload is known to be gone. Asking the engine what there is takes longer than many a job.
    pub fn clear_known(&self, engine: &Engine, holder: Option<String>) {
        apply(engine, removal(engine), holder.into_iter().collect());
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

/// The engine may be doing the same by itself, so a failure says nothing.
fn apply(engine: &Engine, verb: &[&str], containers: Vec<String>) {
    if !containers.is_empty() {
        let _ = engine.call(
            &verb.iter().copied().chain(containers.iter().map(String::as_str)).collect::<Vec<_>>(),
        );
    }
}
