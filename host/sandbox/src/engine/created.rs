//! Inspects a container that has been created but not started.
//!
//! Checking the flags is not enough: an engine has several spellings of each flag, and adds
//! settings from its own configuration.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outbound_common::paths::entries_of;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Engine;

/// Dangerous capabilities, and what each would let the workload do.
const CAPABILITIES: [(&str, &str); 7] = [
    ("ALL", "remove the rules that capture its network"),
    ("NET_ADMIN", "remove the rules that capture its network"),
    ("SYS_ADMIN", "leave its namespaces"),
    ("SYS_MODULE", "change the kernel"),
    ("SYS_RAWIO", "change the kernel"),
    ("DAC_READ_SEARCH", "open any file of the machine"),
    ("NET_RAW", "bypass the rules by writing to an interface"),
];
/// By default, both engines mask these paths or make them read-only.
const PROTECTED: [&str; 9] = [
    "/proc/acpi",
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/kcore",
    "/proc/keys",
    "/proc/sys",
    "/proc/sysrq-trigger",
    "/sys/firmware",
];

pub struct CreatedContainer {
    pub id: String,
    pub mounts: Vec<MachineMount>,
    /// The devices' paths on the machine.
    pub devices: Vec<PathBuf>,
    config: HostConfig,
    shares_processes: bool,
}

/// A path on the machine that is mounted in the container.
pub struct MachineMount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
    /// Whether `source` is the engine's storage for a volume.
    pub is_volume: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    host_config: HostConfig,
    #[serde(deserialize_with = "or_empty")]
    mounts: Vec<InspectedMount>,
    state: State,
    #[serde(default, rename = "OCIConfigPath")]
    oci_config_path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    #[serde(default)]
    conmon_pid: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    privileged: bool,
    network_mode: String,
    pid_mode: String,
    ipc_mode: String,
    #[serde(default, deserialize_with = "or_empty")]
    restart_policy: BTreeMap<String, serde_json::Value>,
    #[serde(default, deserialize_with = "or_empty")]
    cap_add: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    masked_paths: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    readonly_paths: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    devices: Vec<Device>,
    /// For example, `b 8:* rwm`.
    #[serde(default, deserialize_with = "or_empty")]
    device_cgroup_rules: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    path_on_host: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedMount {
    r#type: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    source: PathBuf,
    destination: PathBuf,
    #[serde(rename = "RW")]
    is_writable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    #[serde(default, deserialize_with = "or_empty")]
    options: BTreeMap<String, String>,
}

/// The runtime's `config.json`, from the OCI runtime specification.
#[derive(Deserialize)]
struct Spec {
    process: SpecProcess,
    mounts: Vec<SpecMount>,
    linux: SpecLinux,
}

#[derive(Deserialize)]
struct SpecProcess {
    capabilities: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct SpecMount {
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    source: PathBuf,
    destination: PathBuf,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpecLinux {
    namespaces: Vec<SpecNamespace>,
    masked_paths: Vec<String>,
    readonly_paths: Vec<String>,
    resources: SpecResources,
}

#[derive(Deserialize)]
struct SpecNamespace {
    r#type: String,
    #[serde(default)]
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecResources {
    devices: Vec<SpecDeviceRule>,
}

#[derive(Deserialize)]
struct SpecDeviceRule {
    allow: bool,
    r#type: Option<String>,
    major: Option<i64>,
    minor: Option<i64>,
    access: Option<String>,
}

impl CreatedContainer {
    pub fn inspect(engine: &Engine, id: &str) -> Result<Self> {
        if engine.is_podman() {
            // `podman init` writes the runtime's configuration without running the workload.
            engine.call(&["init", "--", id])?;
        }
        let [found]: [Inspected; 1] = describe(engine, "container", &[id])?;
        let mut created = Self {
            id: found.id,
            mounts: Vec::new(),
            devices: found
                .host_config
                .devices
                .iter()
                .map(|device| device.path_on_host.clone())
                .collect(),
            shares_processes: !["", "private"].contains(&&*found.host_config.pid_mode),
            config: found.host_config,
        };
        if engine.is_podman() {
            // `podman inspect` leaves out masked paths and some mounts.
            created.apply_spec(read_spec(&found.oci_config_path, found.state.conmon_pid)?);
        } else {
            let machine_mounts = found.mounts.iter().filter(|mount| mount.source.is_absolute());
            created.mounts.extend(machine_mounts.map(|mount| mount.with_source(&mount.source)));
            if created.config.ipc_mode == "host" {
                created.mounts.push(MachineMount::new(
                    "/dev/shm".as_ref(),
                    "/dev/shm".as_ref(),
                    true,
                ));
            }
        }
        let volumes: Vec<_> =
            found.mounts.iter().filter(|mount| mount.r#type == "volume").collect();
        created.add_volume_sources(engine, &volumes)?;
        Ok(created)
    }

    /// Finds a flag that would let the workload bypass the rules, and says what it could do.
    /// `network` is the required network mode. `NET_RAW` is not dangerous by itself, so it is
    /// accepted if it is in `added`.
    pub fn find_bypass(&self, network: &str, added: &[String]) -> Option<(String, &'static str)> {
        let config = &self.config;
        let is_held = |name: &str| {
            config.cap_add.iter().any(|held| held.to_uppercase().trim_start_matches("CAP_") == name)
                && !(name == "NET_RAW" && added.iter().any(|added| added == name))
        };
        let is_protected = |path: &&str| {
            config.masked_paths.iter().chain(&config.readonly_paths).any(|known| known == path)
        };
        Some(if config.privileged {
            ("--privileged".to_owned(), "remove the rules that capture its network")
        } else if let Some((name, effect)) =
            CAPABILITIES.into_iter().find(|(name, _)| is_held(name))
        {
            (format!("--cap-add={name}"), effect)
        } else if config.network_mode != network {
            (format!("--network={}", config.network_mode), "use a network that is not its own")
        } else if self.shares_processes {
            (format!("--pid={}", config.pid_mode), "reach processes outside, and their sockets")
        } else if let Some(path) = PROTECTED.iter().find(|path| !is_protected(path)) {
            (format!("a --security-opt that unmasks {path}"), "read or change the kernel's state")
        } else {
            let rule =
                config.device_cgroup_rules.iter().find(|rule| self.grants_raw_access(rule))?;
            (format!("--device-cgroup-rule='{rule}'"), "read the machine's disks or memory")
        })
    }

    pub fn restarts(&self) -> bool {
        let name = self.config.restart_policy.get("Name").and_then(|name| name.as_str());
        name.is_some_and(|name| !["", "no", "never"].contains(&name))
    }

    /// Whether Podman manages `path` for this container or its network namespace container, as it
    /// does their `/etc/hosts`.
    pub fn is_managed_by_engine(&self, path: &Path, netns_container: Option<&str>) -> bool {
        path.iter().any(|part| part == &*self.id || netns_container.is_some_and(|id| part == id))
    }

    /// Whether a device cgroup rule gives access to disks or memory. A rule for one of `devices` is
    /// skipped, because that device is checked separately.
    fn grants_raw_access(&self, rule: &str) -> bool {
        let [kind, numbers, access] = rule.split_whitespace().collect::<Vec<_>>()[..] else {
            return true;
        };
        let is_of = |device: &PathBuf| {
            let number = device.metadata().map(|device| device.rdev());
            number.is_ok_and(|it| numbers == format!("{}:{}", libc::major(it), libc::minor(it)))
        };
        let is_raw = kind != "c"
            || numbers.starts_with('*')
            || ["1:*", "1:1", "1:2", "1:4"].contains(&numbers);
        is_raw && access.contains(['r', 'w']) && !self.devices.iter().any(is_of)
    }

    fn apply_spec(&mut self, Spec { process, mounts, linux }: Spec) {
        let is_own = |space: &SpecNamespace, kind| space.r#type == kind && space.path.is_empty();
        self.shares_processes |= !linux.namespaces.iter().any(|space| is_own(space, "pid"));
        let config = &mut self.config;
        config.cap_add = process.capabilities.into_values().flatten().collect();
        (config.masked_paths, config.readonly_paths) = (linux.masked_paths, linux.readonly_paths);
        let number = |number: Option<i64>| {
            number.filter(|number| *number >= 0).map_or("*".to_owned(), |number| number.to_string())
        };
        for rule in linux.resources.devices.into_iter().filter(|rule| rule.allow) {
            let (kind, access) =
                (rule.r#type.as_deref().unwrap_or("a"), rule.access.as_deref().unwrap_or("rwm"));
            let numbers = format!("{}:{}", number(rule.major), number(rule.minor));
            config.device_cgroup_rules.push(format!("{kind} {numbers} {access}"));
        }
        let has_own_cgroups = linux.namespaces.iter().any(|space| is_own(space, "cgroup"));
        for SpecMount { r#type, source, destination, options } in mounts {
            let is_writable = !options.iter().any(|option| option == "ro");
            match layers(options.iter().map(String::as_str), &destination) {
                layers if !layers.is_empty() => self.mounts.extend(layers),
                _ if is_writable
                    && (r#type == "sysfs" || r#type.starts_with("cgroup") && !has_own_cgroups) =>
                {
                    self.mounts.push(MachineMount::new("/sys".as_ref(), &destination, true));
                }
                // A new file system, such as a tmpfs, has a name as its source instead of a path.
                _ if source.is_relative()
                    && !options.iter().any(|option| option.ends_with("bind")) => {}
                _ => self.mounts.push(MachineMount::new(&source, &destination, is_writable)),
            }
        }
    }

    /// Adds the paths behind volumes, because a volume can be a directory or device on the machine.
    fn add_volume_sources(&mut self, engine: &Engine, mounts: &[&InspectedMount]) -> Result<()> {
        if mounts.is_empty() {
            return Ok(());
        }
        for known in &mut self.mounts {
            known.is_volume = mounts.iter().any(|volume| known.source == volume.source);
        }
        let names: Vec<_> = mounts.iter().map(|mount| &*mount.name).collect();
        let volumes: Vec<Volume> = describe(engine, "volume", &names)?;
        anyhow::ensure!(
            volumes.len() == names.len(),
            "{} did not describe all of the container's volumes",
            engine.name
        );
        for (mount, Volume { options }) in mounts.iter().zip(volumes) {
            let device = options.get("device").map(Path::new).filter(|path| path.is_absolute());
            let kind = options.get("type").map_or("", String::as_str);
            anyhow::ensure!(
                ["", "none", "bind", "tmpfs", "overlay"].contains(&kind)
                    || kind != "proc" && device.is_some_and(Path::exists),
                "the volume {} is refused: a file system of the type {kind} could bypass the policy; mount it on this machine, and give its path",
                mount.name
            );
            self.mounts.extend(device.map(|device| mount.with_source(device)));
            let listed = options.get("o").into_iter().flat_map(|list| list.split(','));
            self.mounts.extend(layers(listed, &mount.destination));
        }
        Ok(())
    }
}

impl MachineMount {
    fn new(source: &Path, target: &Path, is_writable: bool) -> Self {
        Self { source: source.to_owned(), target: target.to_owned(), is_writable, is_volume: false }
    }
}

impl InspectedMount {
    fn with_source(&self, source: &Path) -> MachineMount {
        MachineMount::new(source, &self.destination, self.is_writable)
    }
}

/// Whether `path` is a disk or the machine's memory, or a directory with such a device in it.
pub fn is_raw_device(path: &Path) -> bool {
    let is_raw = |path: &Path| {
        path.metadata().is_ok_and(|found| {
            let number = (libc::major(found.rdev()), libc::minor(found.rdev()));
            found.file_type().is_block_device()
                || found.file_type().is_char_device() && matches!(number, (1, 1 | 2 | 4))
        })
    };
    is_raw(path) || entries_of(path).any(|entry| is_raw(&entry.path()))
}

/// The lower and upper directories of an overlayfs mount with these options.
fn layers<'a>(options: impl Iterator<Item = &'a str>, target: &Path) -> Vec<MachineMount> {
    let mut layers = Vec::new();
    for (key, paths) in options.filter_map(|option| option.split_once('=')) {
        if ["lowerdir", "upperdir"].contains(&key) {
            let layer = |path: &str| MachineMount::new(path.as_ref(), target, key == "upperdir");
            layers.extend(paths.split(':').map(layer));
        }
    }
    layers
}

fn describe<T: DeserializeOwned>(engine: &Engine, kind: &str, names: &[&str]) -> Result<T> {
    let inspect = || engine.call(&[&[kind, "inspect", "--"], names].concat());
    // Podman 4 can fail while another container is being removed.
    let json = inspect().or_else(|_| inspect())?;
    serde_json::from_str(&json).with_context(|| {
        format!("{} returned a description of the {kind} that cannot be parsed", engine.name)
    })
}

/// Podman may have its own mount namespace. If so, the file is read through the root of `monitor`,
/// the container's conmon process, which is in that namespace.
fn read_spec(path: &Path, monitor: u32) -> Result<Spec> {
    let json =
        fs::read(path).or_else(|_| fs::read(format!("/proc/{monitor}/root{}", path.display())));
    let json = json.with_context(|| {
        format!("the container cannot be checked, as {} cannot be read; run outbound as the user that Podman runs as", path.display())
    })?;
    serde_json::from_slice(&json)
        .context("cannot parse podman's runtime configuration for the container")
}

/// Go writes an empty list as `null`.
fn or_empty<'a, D: Deserializer<'a>, T: Default + Deserialize<'a>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Podman creates this mount for `--security-opt unmask=/sys/fs/cgroup` with cgroups v2.
    #[test]
    fn writable_cgroups_count_as_a_machine_mount_without_a_cgroup_namespace() {
        for (namespace, mode, expected) in [("pid", "rw", 1), ("pid", "ro", 0), ("cgroup", "rw", 0)]
        {
            let config =
                json!({"Privileged": false, "NetworkMode": "", "PidMode": "", "IpcMode": ""});
            let mut created = CreatedContainer {
                id: String::new(),
                mounts: Vec::new(),
                devices: Vec::new(),
                config: from_value(config).unwrap(),
                shares_processes: false,
            };
            let mount = json!({"type": "cgroup", "source": "cgroup", "destination": "/sys/fs/cgroup", "options": [mode]});
            let spec = json!({"process": {"capabilities": {}}, "mounts": [mount], "linux": {"namespaces": [{"type": namespace}]}});
            created.apply_spec(from_value(spec).unwrap());
            let machine_mounts = created
                .mounts
                .iter()
                .filter(|mount| mount.is_writable && mount.source == Path::new("/sys"));
            assert_eq!(machine_mounts.count(), expected, "{namespace} {mode}");
        }
    }
}
