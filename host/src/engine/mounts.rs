//! Decides which of the user's bind mounts are refused, and which are served through the file
//! rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use outbound_policy::Applies;
use outbound_sandbox::engine::{
    CreatedContainer, Flag, Invocation, MachineMount, NetnsContainer, csv_field, is_raw_device,
};
use outbound_sandbox::files::watch::Alias;
use outbound_sandbox::files::{Rules, is_within};

/// These contain no user files, and `outbound` must not open them on a workload's behalf.
const KERNEL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];
const SHARED_MEMORY: &str = "/dev/shm";

/// A mount as the user specified it.
#[derive(Debug, PartialEq)]
struct Mount {
    /// `None` for a volume.
    source: Option<PathBuf>,
    target: PathBuf,
    is_read_only: bool,
}

/// A bind mount, with the real path of its source.
pub struct Bind {
    /// The index of the mount's flag. `None` for Podman's `--rootfs`, and for a mount found by
    /// inspecting the created container.
    flag: Option<usize>,
    source: PathBuf,
    mount: Mount,
}

pub fn is_mounted_over(invocation: &Invocation, path: &Path) -> bool {
    Mount::all_of(invocation).any(|(_, mount)| path.starts_with(&mount.target))
}

/// Refuses each device and mount of the created container that exposes the machine's files, unless
/// it is served or no file rule applies to it. Checking the container itself covers every flag and
/// engine setting that can add a mount.
///
/// `binds` are the user's bind mounts, and `scratch` holds this run's own files.
pub fn check_created(
    created: &CreatedContainer,
    binds: &[Bind],
    rules: &Rules,
    netns_container: &NetnsContainer,
    scratch: &Path,
) -> Result<()> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let own: Vec<_> = netns_container
        .mounts
        .iter()
        .flat_map(|points| [points.clone(), real(points)])
        .chain([real(scratch)])
        .collect();
    for device in created.devices.iter().map(|device| real(device)) {
        if is_raw_device(&device) && !is_within(&device, &rules.exposed) {
            return Err(refusal(
                &device,
                "it gives access to the machine's disks or memory; leave it out",
            ));
        }
    }
    for MachineMount { source, target, is_writable, is_volume } in &created.mounts {
        let source = real(source);
        if is_within(&source, &own) || is_within(&source, &rules.exposed) {
            continue;
        }
        let mount = Mount { source: None, target: target.clone(), is_read_only: !is_writable };
        let bind = Bind { flag: None, source, mount };
        let belongs_to_engine =
            *is_volume || created.is_managed_by_engine(&bind.source, Some(&netns_container.id));
        let why = if is_kernel_path(&bind.source) {
            bind.kernel_mount_risk()
        } else {
            bind.check(rules)?;
            let needs_no_rules = |known: &Bind| {
                known.source == bind.source
                    && known.mount.is_read_only <= bind.mount.is_read_only
                    && known.served(rules).is_ok_and(|served| served.is_none())
            };
            let is_project =
                *is_writable && bind.source.is_dir() && bind.source != Path::new(SHARED_MEMORY);
            let needs_rules = (is_project || bind.is_watched(rules))
                && !belongs_to_engine
                && !binds.iter().any(needs_no_rules);
            needs_rules.then_some(
                "file rules apply only in a bind mount that -v or --mount names by its path; mount it that way",
            )
        };
        if let Some(why) = why {
            return Err(refusal(&bind.source, why));
        }
    }
    Ok(())
}

fn refusal(source: &Path, why: &str) -> anyhow::Error {
    anyhow!(
        "mounting {0} is refused: {why}, or add `--expose {0}` before `run`",
        crate::shell::quote_path(source)
    )
}

fn is_kernel_path(path: &Path) -> bool {
    KERNEL_DIRECTORIES.iter().any(|kernels| path.starts_with(kernels))
        && !path.starts_with(SHARED_MEMORY)
}

impl Bind {
    pub fn all_of(invocation: &Invocation, makes_missing: bool) -> Result<Vec<Self>> {
        let mut binds = Vec::new();
        for (flag, mount) in Mount::all_of(invocation) {
            let Some(named) = &mount.source else { continue };
            // Docker would create the directory, but too late for the file rules to apply.
            if makes_missing
                && !named.exists()
                && flag.is_some_and(|flag| invocation.flags[flag].name == "volume")
            {
                std::fs::create_dir_all(named).with_context(|| {
                    format!("{} does not exist, and cannot be made", named.display())
                })?;
            }
            let source = named.canonicalize().ok().filter(|real| !is_kernel_path(real));
            binds.extend(source.map(|source| Self { flag, source, mount }));
        }
        Ok(binds)
    }

    /// Returns the source if it counts as a project. A read-only mount counts only if it may
    /// contain credentials to hide.
    pub fn project(&self) -> Option<PathBuf> {
        let has_credentials =
            || [".git", ".env"].iter().any(|name| self.source.join(name).exists());
        (self.flag.is_some()
            && self.source.is_dir()
            && (!self.mount.is_read_only || has_credentials()))
        .then(|| self.source.clone())
    }

    pub fn alias(&self) -> Option<Alias> {
        self.flag.map(|_| Alias { real: self.source.clone(), name: self.mount.target.clone() })
    }

    /// The directory to serve for this mount, if any file rule applies to it.
    pub fn served(&self, rules: &Rules) -> Result<Option<&Path>> {
        self.check(rules)?;
        let source = &*self.source;
        let is_served = self.flag.is_some()
            && (self.is_watched(rules)
                || self.has_protected_paths(rules)
                || rules.projects.contains(&self.source));
        Ok(if source.is_dir() { Some(source) } else { source.parent() }.filter(|_| is_served))
    }

    /// Refuses a mount that would be unsafe even if it were served. Only a mount with a flag can be
    /// served.
    fn check(&self, rules: &Rules) -> Result<()> {
        let source = &self.source;
        let why = if is_within(source, &rules.exposed) {
            return Ok(());
        } else if is_within(source, &rules.hidden)
            || self.flag.is_none() && self.has_protected_paths(rules)
        {
            "it contains outbound's secrets or would bypass the proxy, as an engine's socket does; leave it out"
        } else if !self.mount.is_read_only && is_within(source, &rules.read_only) {
            "a later run would trust what the workload writes there; mount it with :ro"
        } else {
            return Ok(());
        };
        Err(refusal(source, why))
    }

    fn has_protected_paths(&self, rules: &Rules) -> bool {
        let has = |paths: &[PathBuf]| {
            paths.iter().any(|path| path.starts_with(&self.source) && path.exists())
        };
        has(&rules.hidden) || !self.mount.is_read_only && has(&rules.read_only)
    }

    fn is_watched(&self, Rules { watches, .. }: &Rules) -> bool {
        let (source, is_directory) = (&self.source, self.source.is_dir());
        watches
            .paths
            .iter()
            .any(|watched| watches.applies(watched, source, is_directory) != Applies::No)
    }

    /// For a source in `/dev`, `/proc` or `/sys`, returns the reason to refuse it, if any.
    fn kernel_mount_risk(&self) -> Option<&'static str> {
        let source = &self.source;
        if source.starts_with("/dev") {
            is_raw_device(source)
                .then_some("it gives access to the machine's disks or memory; leave it out")
        } else if source.starts_with("/proc") && (source.is_dir() || source.ends_with("kcore")) {
            Some(
                "it gives access to processes outside the container, and to their files; leave it out",
            )
        } else {
            // Podman mounts this path in containers that run systemd.
            let is_writable =
                !self.mount.is_read_only && !source.starts_with("/sys/fs/cgroup/systemd");
            is_writable
                .then_some("the workload could change the kernel's settings; mount it with :ro")
        }
    }

    /// Rewrites the mount's flag to use the same file under `point`, the mount point where
    /// `directory` is served.
    pub fn redirect(&self, invocation: &mut Invocation, directory: &Path, point: &Path) {
        let Some(Flag { name, value }) = self.flag.map(|flag| &mut invocation.flags[flag]) else {
            return;
        };
        let source: PathBuf =
            point.iter().chain(self.source.iter().skip(directory.iter().count())).collect();
        *value = match value.split_once(':') {
            Some((_, rest)) if name == "volume" => format!("{}:{rest}", source.display()),
            _ => {
                let others = fields(value)
                    .filter(|field| !is_source(field.split('=').next().unwrap_or_default()));
                others
                    .chain([format!("source={}", source.display())])
                    .map(|field| csv_field(&field))
                    .collect::<Vec<_>>()
                    .join(",")
            }
        };
    }
}

impl Mount {
    fn all_of(invocation: &Invocation) -> impl Iterator<Item = (Option<usize>, Self)> {
        // Podman's `DIRECTORY:O` means an overlay of the directory.
        let root = invocation.image.split(':').next().filter(|_| invocation.has("rootfs"));
        let root = root.map(|source| {
            (None, Self { source: Some(source.into()), target: "/".into(), is_read_only: false })
        });
        let of_flag = |(position, Flag { name, value }): (usize, &Flag)| match &**name {
            "volume" => Some((Some(position), Self::of_volume(value))),
            "mount" => Some((Some(position), Self::of_fields(value))),
            _ => None,
        };
        invocation.flags.iter().enumerate().filter_map(of_flag).chain(root)
    }

    /// Parses `SOURCE:TARGET:OPTIONS`.
    fn of_volume(text: &str) -> Self {
        let (source, rest) = text.split_once(':').unwrap_or(("", text));
        let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
        Self {
            source: source.starts_with(['/', '.']).then(|| source.into()),
            target: target.into(),
            is_read_only: options.split(',').any(|option| option == "ro"),
        }
    }

    /// Parses `type=bind,source=SOURCE,target=TARGET`, which is a line of CSV.
    fn of_fields(text: &str) -> Self {
        let (mut mount, mut is_bind) =
            (Self { source: None, target: PathBuf::new(), is_read_only: false }, false);
        for field in fields(text) {
            let (key, value) = field.split_once('=').unwrap_or((&field, "true"));
            match &*key.to_lowercase() {
                "type" => is_bind = value.eq_ignore_ascii_case("bind"),
                key if is_source(key) => mount.source = Some(value.into()),
                "target" | "destination" | "dst" | "dest" => mount.target = value.into(),
                "readonly" | "ro" => mount.is_read_only = matches!(value, "true" | "1"),
                _ => {}
            }
        }
        // If the source is omitted, Podman uses the target as the source.
        let source = mount.source.or_else(|| Some(mount.target.clone())).filter(|_| is_bind);
        Self { source, ..mount }
    }
}

fn is_source(key: &str) -> bool {
    ["source", "src"].iter().any(|name| key.eq_ignore_ascii_case(name))
}

/// Splits a line of CSV into unquoted fields.
fn fields(text: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let fields = text.split(move |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    fields.map(|field| {
        field
            .strip_prefix('"')
            .and_then(|field| field.strip_suffix('"'))
            .unwrap_or(field)
            .replace("\"\"", "\"")
    })
}

#[cfg(test)]
mod tests {
    use outbound_sandbox::engine::bind;

    use super::*;

    #[test]
    fn both_ways_of_writing_a_mount_are_read() {
        let mount = |source: Option<&str>, is_read_only| Mount {
            source: source.map(Into::into),
            target: "/t".into(),
            is_read_only,
        };
        assert_eq!(Mount::of_volume("./s:/t:z,ro"), mount(Some("./s"), true));
        assert_eq!(Mount::of_volume("named:/t"), mount(None, false));
        assert_eq!(Mount::of_volume("/t"), mount(None, false));
        assert_eq!(Mount::of_fields("Type=bind,src=/s,dst=/t,ro=false"), mount(Some("/s"), false));
        assert_eq!(Mount::of_fields("source=named,target=/t"), mount(None, false));
        assert_eq!(Mount::of_fields("type=bind,dst=/t"), mount(Some("/t"), false));
        let odd = r#"/a,"b""#;
        assert_eq!(
            Mount::of_fields(&bind(Path::new(odd), Path::new("/t"))["--mount=".len()..]),
            mount(Some(odd), true)
        );
    }
}
