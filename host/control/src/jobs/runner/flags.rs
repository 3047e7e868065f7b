//! The engine's flags for a job's container.

use std::path::Path;

use anyhow::{Context, Result};
use outbound_common::Rejection;
use outbound_policy::Place;
use outbound_sandbox::engine::{Engine, proxy_variables};
use serde::Deserialize;

use crate::jobs::admission::JobPlan;

/// Extra space in the output directory, so that an oversized file is detected and not truncated.
const SPARE_MB: u64 = 1;
/// Limits inodes, because each uses kernel memory that cgroups v1 does not count.
const FILES_PER_MB: u64 = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    config: Option<ImageConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    volumes: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Image {
    /// Never pulls the image, because a tenant could use that to send a request that no policy
    /// checks.
    pub fn find(engine: &Engine, digest: &str) -> Result<Self, Rejection> {
        let inspect = |name: &str| engine.call(&["image", "inspect", "--", name]);
        let unusable = |error| Rejection::Unavailable(format!("{error:#}"));
        let json = match inspect(digest) {
            Ok(json) => json,
            // Given a digest with no name, Docker matches only image IDs, so look the ID up.
            Err(_) => {
                let all = engine
                    .call(&["images", "--digests", "--no-trunc", "--format", "{{.Digest}} {{.ID}}"])
                    .map_err(unusable)?;
                let id = all.lines().find_map(|line| line.strip_prefix(digest)?.strip_prefix(' '));
                let missing = || {
                    Place::at("image_digest").invalid(format_args!(
                        "{} has no such image, and jobs never pull images; pull or build it first",
                        engine.name
                    ))
                };
                inspect(id.ok_or_else(missing)?).map_err(unusable)?
            }
        };
        let found = serde_json::from_str::<Vec<Self>>(&json).ok().and_then(|mut found| found.pop());
        found.context("cannot parse the engine's description of the image").map_err(unusable)
    }
}

pub fn confinement(engine: &Engine, plan: &JobPlan, image: &Image) -> Result<Vec<String>> {
    let ((user, group), limits) = (plan.manifest.ids()?, &plan.limits);
    // Docker rejects more CPUs than the machine has.
    let cpus = limits.cpus.min(std::thread::available_parallelism()?.get() as f64);
    let writable = |path: &Path, mb: u64| {
        let more = if engine.is_podman() {
            ",notmpcopyup".to_owned()
        } else {
            format!(",nr_inodes={}", mb * FILES_PER_MB)
        };
        format!("--tmpfs={}:rw,exec,nosuid,nodev,mode=1777,size={mb}m{more}", path.display())
    };
    let mut flags: Vec<_> = [
        "--rm",
        "--pull=never",
        "--read-only",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        // SELinux would otherwise stop job init from starting and from using its socket.
        "--security-opt=label=disable",
        "--cgroupns=private",
        "--ipc=private",
        "--init=false",
        "--no-healthcheck",
        "--log-driver=none",
    ]
    .map(String::from)
    .into();
    flags.extend([
        format!("--user={user}:{group}"),
        format!("--cpus={cpus:.2}"),
        format!("--memory={}m", limits.memory_mb),
        format!("--memory-swap={}m", limits.memory_mb),
        format!("--pids-limit={}", processes(plan)),
        format!("--shm-size={}m", limits.disk_mb),
        writable(Path::new("/tmp"), limits.disk_mb.get().into()),
    ]);
    let output = plan.manifest.output_directory();
    flags.extend(
        output.map(|directory| writable(directory, u64::from(limits.output_mb.get()) + SPARE_MB)),
    );
    if engine.is_podman() {
        let own = [
            "--env-host=false",
            "--http-proxy=false",
            "--image-volume=ignore",
            "--read-only-tmpfs=false",
            "--sdnotify=ignore",
            "--systemd=false",
        ];
        flags.extend(own.map(String::from));
        return Ok(flags);
    }
    flags.extend(proxy_variables().map(|name| format!("--env={name}=")));
    // Each declared volume would otherwise be an unlimited directory on the machine's disk.
    for volume in
        image.config.iter().flat_map(|config| &config.volumes).flat_map(|volumes| volumes.keys())
    {
        anyhow::ensure!(
            !volume.contains(':'),
            "the image declares a volume with a `:` in its path; rebuild it without that volume"
        );
        if ![Some(Path::new("/tmp")), output].contains(&Some(Path::new(volume))) {
            flags.push(format!("--tmpfs={volume}:ro,mode=755"));
        }
    }
    Ok(flags)
}

/// The process limit, including job init.
pub fn processes(plan: &JobPlan) -> u64 {
    u64::from(plan.limits.processes.get()) + 1
}
