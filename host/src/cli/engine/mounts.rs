//! The user's bind mounts: which are refused, and which pass through the rules for files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use outbound_policy::Applies;

use crate::engine::{Created, Flag, Holder, Invocation, Mounted, csv_field, is_raw_device};
use crate::files::watch::Alias;
use crate::files::{Rules, is_within};

/// No files of the user's are there, and the server must not open them in a workload's place.
const OF_THE_KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];
const SHARED_MEMORY: &str = "/dev/shm";

/// One of the user's.
#[derive(Debug, PartialEq)]
struct Mount {
    /// None for a volume.
    source: Option<PathBuf>,
    target: PathBuf,
    is_read_only: bool,
}

/// A bind mount, with the real path of its source.
pub struct Bind {
    /// The position of its flag. Podman's `--rootfs` has none, nor has what is found in a created container.
    flag: Option<usize>,
    source: PathBuf,
    mount: Mount,
}

pub fn is_mounted_over(invocation: &Invocation, path: &Path) -> bool {
    Mount::all_of(invocation).any(|(_, mount)| path.starts_with(&mount.target))
}

/// Refuses what the container has of the machine's, unless that is served or no rule is about it. So it does
/// not matter which flag or setting has put it there. `binds` are the user's, and `scratch` has the run's own files.
pub fn check_created(
    created: &Created,
    binds: &[Bind],
    rules: &Rules,
    holder: &Holder,
    scratch: &Path,
) -> Result<()> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let own: Vec<_> = holder
        .mounts
        .iter()
        .flat_map(|points| [points.clone(), real(points)])
        .chain([real(scratch)])
        .collect();
    for device in created.devices.iter().map(|device| real(device)) {
        if is_raw_device(&device) && !is_within(&device, &rules.exposed) {
            return Err(refusal(
                &device,
                "it leads to the machine's disks or memory; leave it out",
            ));
        }
    }
    for Mounted { source, target, is_writable, is_volume } in &created.mounts {
        let source = real(source);
        if is_within(&source, &own) || is_within(&source, &rules.exposed) {
            continue;
        }
        let mount = Mount { source: None, target: target.clone(), is_read_only: !is_writable };
        let bind = Bind { flag: None, source, mount };
        let is_the_engines = *is_volume || created.is_engines_own(&bind.source, Some(&holder.id));
        let why = if is_of_the_kernel(&bind.source) {
            bind.power_over_kernel()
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
                && !is_the_engines
                && !binds.iter().any(needs_no_rules);
            needs_rules.then_some(
                "the rules for files hold only in a bind mount that -v or --mount names by its path; mount it that way",
            )
        };
        if let Some(why) = why {
            return Err(refusal(&bind.source, why));
        }
    }
    Ok(())
}

fn refusal(source: &Path, why: &str) -> anyhow::Error {
    anyhow!("mounting {0} is refused: {why}, or add `--expose {0}` before `run`", source.display())
}

fn is_of_the_kernel(path: &Path) -> bool {
    OF_THE_KERNEL.iter().any(|kernels| path.starts_with(kernels))
        && !path.starts_with(SHARED_MEMORY)
}

impl Bind {
    pub fn all_of(invocation: &Invocation, makes_missing: bool) -> Result<Vec<Self>> {
        let mut binds = Vec::new();
        for (flag, mount) in Mount::all_of(invocation) {
            let Some(named) = &mount.source else { continue };
            // Docker would make it, too late for the rules.
            if makes_missing
                && !named.exists()
                && flag.is_some_and(|flag| invocation.flags[flag].name == "volume")
            {
                std::fs::create_dir_all(named).with_context(|| {
                    format!("{} does not exist, and cannot be made", named.display())
                })?;
            }
            let source = named.canonicalize().ok().filter(|real| !is_of_the_kernel(real));
            binds.extend(source.map(|source| Self { flag, source, mount }));
        }
        Ok(binds)
    }

    /// One that is read-only counts if it may have credentials to hide.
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

    /// The directory to serve for it, if any rule is about its files.
    pub fn served(&self, rules: &Rules) -> Result<Option<&Path>> {
        self.check(rules)?;
        let source = &*self.source;
        let is_served = self.flag.is_some()
            && (self.is_watched(rules)
                || self.has_covers(rules)
                || rules.projects.contains(&self.source));
        Ok(if source.is_dir() { Some(source) } else { source.parent() }.filter(|_| is_served))
    }

    /// Refuses what serving it could not make safe. Only one that has a flag can be served.
    fn check(&self, rules: &Rules) -> Result<()> {
        let source = &self.source;
        let why = if is_within(source, &rules.exposed) {
            return Ok(());
        } else if is_within(source, &rules.hidden) || self.flag.is_none() && self.has_covers(rules)
        {
            "it holds the host's secrets or leads out, as an engine's socket does; leave it out"
        } else if !self.mount.is_read_only && is_within(source, &rules.read_only) {
            "a later run would trust what the workload writes there; mount it with :ro"
        } else {
            return Ok(());
        };
        Err(refusal(source, why))
    }

    fn has_covers(&self, rules: &Rules) -> bool {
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

    /// For a source that is the kernel's.
    fn power_over_kernel(&self) -> Option<&'static str> {
        let source = &self.source;
        if source.starts_with("/dev") {
            is_raw_device(source)
                .then_some("it leads to the machine's disks or memory; leave it out")
        } else if source.starts_with("/proc") && (source.is_dir() || source.ends_with("kcore")) {
            Some("it leads to processes outside, and to their files; leave it out")
        } else {
            // Podman gives this one to a container that runs systemd.
            let is_writable =
                !self.mount.is_read_only && !source.starts_with("/sys/fs/cgroup/systemd");
            is_writable
                .then_some("the workload could change the kernel's settings; mount it with :ro")
        }
    }

    /// Has its flag name the same file in `point`, where `directory` is served.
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
        // Podman's `DIRECTORY:O` is an overlay of it.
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

    /// `SOURCE:TARGET:OPTIONS`
    fn of_volume(text: &str) -> Self {
        let (source, rest) = text.split_once(':').unwrap_or(("", text));
        let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
        Self {
            source: source.starts_with(['/', '.']).then(|| source.into()),
            target: target.into(),
            is_read_only: options.split(',').any(|option| option == "ro"),
        }
    }

    /// `type=bind,source=SOURCE,target=TARGET`, as a line of CSV.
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
        // Podman takes the target for a source that is left out.
        let source = mount.source.or_else(|| Some(mount.target.clone())).filter(|_| is_bind);
        Self { source, ..mount }
    }
}

fn is_source(key: &str) -> bool {
    ["source", "src"].iter().any(|name| key.eq_ignore_ascii_case(name))
}

/// Of a line of CSV, without their quotes.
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
    use super::*;
    use crate::engine::bind;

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
