//! A container that has been created and has not started, as the engine describes it.
//!
//! Flags say too little: an engine has several spellings of each, and adds what its own settings say.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Engine;

/// What each would let the workload do.
const CAPABILITIES: [(&str, &str); 7] = [
    ("ALL", "remove the rules that capture its network"),
    ("NET_ADMIN", "remove the rules that capture its network"),
    ("SYS_ADMIN", "leave its namespaces"),
    ("SYS_MODULE", "change the kernel"),
    ("SYS_RAWIO", "change the kernel"),
    ("DAC_READ_SEARCH", "open any file of the machine"),
    ("NET_RAW", "write to an interface past the rules"),
];
/// Both engines mask these, or make them read-only.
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

pub struct Created {
    pub id: String,
    pub mounts: Vec<Mounted>,
    /// Their paths on the machine.
    pub devices: Vec<PathBuf>,
    config: HostConfig,
    shares_processes: bool,
}

/// A path of the machine's that the container has.
pub struct Mounted {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
    /// Whether it is where the engine keeps a volume.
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
    /// As in `b 8:* rwm`.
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

impl Created {
    pub fn inspect(engine: &Engine, id: &str) -> Result<Self> {
        if engine.is_podman() {
            // It writes the runtime's configuration, and runs nothing of the workload's.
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
            // Its own description leaves out masked paths and some mounts.
            created.take_from(read_spec(&found.oci_config_path, found.state.conmon_pid)?);
        } else {
            let of_the_machine = found.mounts.iter().filter(|mount| mount.source.is_absolute());
            created.mounts.extend(of_the_machine.map(|mount| mount.with_source(&mount.source)));
            if created.config.ipc_mode == "host" {
                created.mounts.push(Mounted::new("/dev/shm".as_ref(), "/dev/shm".as_ref(), true));
            }
        }
        let volumes: Vec<_> =
            found.mounts.iter().filter(|mount| mount.r#type == "volume").collect();
        created.look_into(engine, &volumes)?;
        Ok(created)
    }

    /// The flag that would give it a way past the rules, and what that lets it do. `network` is the mode that it
    /// must have. A capability that is not dangerous by itself may be among `added`.
    pub fn way_round(&self, network: &str, added: &[String]) -> Option<(String, &'static str)> {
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
        } else if let Some((name, power)) = CAPABILITIES.into_iter().find(|(name, _)| is_held(name))
        {
            (format!("--cap-add={name}"), power)
        } else if config.network_mode != network {
            (format!("--network={}", config.network_mode), "use a network that is not its own")
        } else if self.shares_processes {
            (format!("--pid={}", config.pid_mode), "reach processes outside, and their sockets")
        } else if let Some(path) = PROTECTED.iter().find(|path| !is_protected(path)) {
            (format!("a --security-opt that unmasks {path}"), "read or change the kernel's state")
        } else {
            let rule = config.device_cgroup_rules.iter().find(|rule| self.opens_too_much(rule))?;
            (format!("--device-cgroup-rule='{rule}'"), "read the machine's disks or memory")
        })
    }

    pub fn restarts(&self) -> bool {
        let name = self.config.restart_policy.get("Name").and_then(|name| name.as_str());
        name.is_some_and(|name| !["", "no", "never"].contains(&name))
    }

    /// Whether Podman keeps `path` for this container or for its `holder`, as it does their `/etc/hosts`.
    pub fn is_engines_own(&self, path: &Path, holder: Option<&str>) -> bool {
        path.iter().any(|part| part == &*self.id || holder.is_some_and(|holder| part == holder))
    }

    /// A rule for one of its `devices` is judged with that.
    fn opens_too_much(&self, rule: &str) -> bool {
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

    fn take_from(&mut self, Spec { process, mounts, linux }: Spec) {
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
                    self.mounts.push(Mounted::new("/sys".as_ref(), &destination, true));
                }
                // A file system that is made for it has only a name.
                _ if source.is_relative()
                    && !options.iter().any(|option| option.ends_with("bind")) => {}
                _ => self.mounts.push(Mounted::new(&source, &destination, is_writable)),
            }
        }
    }

    /// A volume can be a directory or a device of the machine's.
    fn look_into(&mut self, engine: &Engine, mounts: &[&InspectedMount]) -> Result<()> {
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
            "{} does not describe its volumes",
            engine.name
        );
        for (mount, Volume { options }) in mounts.iter().zip(volumes) {
            let device = options.get("device").map(Path::new).filter(|path| path.is_absolute());
            let kind = options.get("type").map_or("", String::as_str);
            anyhow::ensure!(
                ["", "none", "bind", "tmpfs", "overlay"].contains(&kind)
                    || kind != "proc" && device.is_some_and(Path::exists),
                "the volume {} is refused: a file system of the type {kind} can lead past the policy; mount it on this machine, and give its path",
                mount.name
            );
            self.mounts.extend(device.map(|device| mount.with_source(device)));
            let listed = options.get("o").into_iter().flat_map(|list| list.split(','));
            self.mounts.extend(layers(listed, &mount.destination));
        }
        Ok(())
    }
}

impl Mounted {
    fn new(source: &Path, target: &Path, is_writable: bool) -> Self {
        Self { source: source.to_owned(), target: target.to_owned(), is_writable, is_volume: false }
    }
}

impl InspectedMount {
    fn with_source(&self, source: &Path) -> Mounted {
        Mounted::new(source, &self.destination, self.is_writable)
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
    is_raw(path)
        || path.read_dir().into_iter().flatten().flatten().any(|entry| is_raw(&entry.path()))
}

/// The directories of an overlay that has these options.
fn layers<'a>(options: impl Iterator<Item = &'a str>, target: &Path) -> Vec<Mounted> {
    let mut layers = Vec::new();
    for (key, paths) in options.filter_map(|option| option.split_once('=')) {
        if ["lowerdir", "upperdir"].contains(&key) {
            let layer = |path: &str| Mounted::new(path.as_ref(), target, key == "upperdir");
            layers.extend(paths.split(':').map(layer));
        }
    }
    layers
}

fn describe<T: DeserializeOwned>(engine: &Engine, kind: &str, names: &[&str]) -> Result<T> {
    let inspect = || engine.call(&[&[kind, "inspect", "--"], names].concat());
    // Podman 4 can fail while another container is being removed.
    let json = inspect().or_else(|_| inspect())?;
    serde_json::from_str(&json)
        .with_context(|| format!("{} describes the {kind} in an unknown way", engine.name))
}

/// Podman may have a mount namespace of its own, which its `monitor` of the container is in.
fn read_spec(path: &Path, monitor: u32) -> Result<Spec> {
    let json =
        fs::read(path).or_else(|_| fs::read(format!("/proc/{monitor}/root{}", path.display())));
    let json = json.with_context(|| {
        format!("the container cannot be checked, as {} cannot be read; run outbound as the user that Podman runs as", path.display())
    })?;
    serde_json::from_slice(&json).context("podman describes the container in an unknown way")
}

/// Go writes an empty list as `null`.
fn or_empty<'a, D: Deserializer<'a>, T: Default + Deserialize<'a>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Podman makes this of `--security-opt unmask=/sys/fs/cgroup`, on cgroups of version 2.
    #[test]
    fn writable_cgroups_count_as_the_machines_unless_it_has_a_namespace_for_them() {
        for (namespace, mode, expected) in [("pid", "rw", 1), ("pid", "ro", 0), ("cgroup", "rw", 0)]
        {
            let config =
                json!({"Privileged": false, "NetworkMode": "", "PidMode": "", "IpcMode": ""});
            let mut created = Created {
                id: String::new(),
                mounts: Vec::new(),
                devices: Vec::new(),
                config: from_value(config).unwrap(),
                shares_processes: false,
            };
            let mount = json!({"type": "cgroup", "source": "cgroup", "destination": "/sys/fs/cgroup", "options": [mode]});
            let spec = json!({"process": {"capabilities": {}}, "mounts": [mount], "linux": {"namespaces": [{"type": namespace}]}});
            created.take_from(from_value(spec).unwrap());
            let of_the_machine = created
                .mounts
                .iter()
                .filter(|mount| mount.is_writable && mount.source == Path::new("/sys"));
            assert_eq!(of_the_machine.count(), expected, "{namespace} {mode}");
        }
    }
}
