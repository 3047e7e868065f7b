//! The engine's arguments for a job's container.

use std::path::Path;

use anyhow::{Context, Result};
use outbound_policy::Place;
use serde::Deserialize;

use crate::engine::{Engine, proxy_variables};
use crate::gateway::Rejection;
use crate::jobs::terms::Plan;

/// The output's directory has this much more room, so that a file which is too large is not cut to fit.
const SPARE_MB: u64 = 1;
/// Each costs the kernel memory that no limit counts under cgroups v1.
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
    /// Nothing is pulled: that would be a tenant's request from outside every policy.
    pub fn find(engine: &Engine, digest: &str) -> Result<Self, Rejection> {
        let inspect = |name: &str| engine.call(&["image", "inspect", "--", name]);
        let unusable = |error| Rejection::Unavailable(format!("{error:#}"));
        let json = match inspect(digest) {
            Ok(json) => json,
            // Without a name, Docker knows an image only by its ID.
            Err(_) => {
                let all = engine
                    .call(&["images", "--digests", "--no-trunc", "--format", "{{.Digest}} {{.ID}}"])
                    .map_err(unusable)?;
                let id = all.lines().find_map(|line| line.strip_prefix(digest)?.strip_prefix(' '));
                let missing = || {
                    Place::at("image_digest").invalid(format_args!(
                        "{} has no such image, and a job pulls none; pull or build it first",
                        engine.name
                    ))
                };
                inspect(id.ok_or_else(missing)?).map_err(unusable)?
            }
        };
        let found = serde_json::from_str::<Vec<Self>>(&json).ok().and_then(|mut found| found.pop());
        found.context("the engine describes the image in an unknown way").map_err(unusable)
    }
}

pub fn walls(engine: &Engine, plan: &Plan, image: &Image) -> Result<Vec<String>> {
    let ((user, group), limits) = (plan.manifest.ids()?, &plan.limits);
    // Docker refuses more than the machine has.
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
        // Or the warden could be neither started nor heard under SELinux.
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
    // Each would be a directory on the machine's disk, with no limit.
    for volume in
        image.config.iter().flat_map(|config| &config.volumes).flat_map(|volumes| volumes.keys())
    {
        anyhow::ensure!(
            !volume.contains(':'),
            "the image declares a volume with a `:` in its path; build it without"
        );
        if ![Some(Path::new("/tmp")), output].contains(&Some(Path::new(volume))) {
            flags.push(format!("--tmpfs={volume}:ro,mode=755"));
        }
    }
    Ok(flags)
}

/// With the warden.
pub fn processes(plan: &Plan) -> u64 {
    u64::from(plan.limits.processes.get()) + 1
}
