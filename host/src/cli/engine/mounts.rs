//! The user's bind mounts: which are refused, and which pass through the rules for files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use outbound_policy::Applies;

use crate::engine::{Flag, Invocation, csv_field};
use crate::files::watch::Alias;
use crate::files::{Rules, is_within};

/// No files of the user's are there, and the server must not open them in a workload's place.
const OF_THE_KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];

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
    /// The position of its flag. Podman's `--rootfs` has none.
    flag: Option<usize>,
    source: PathBuf,
    mount: Mount,
}

pub fn is_mounted_over(invocation: &Invocation, path: &Path) -> bool {
    Mount::all_of(invocation).any(|(_, mount)| path.starts_with(&mount.target))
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
            let source = named.canonicalize().ok().filter(|real| {
                !OF_THE_KERNEL.iter().any(|kernels| real.starts_with(kernels))
                    || real.starts_with("/dev/shm")
            });
            binds.extend(source.map(|source| Self { flag, source, mount }));
        }
        Ok(binds)
    }

    pub fn project(&self) -> Option<PathBuf> {
        (self.flag.is_some() && !self.mount.is_read_only && self.source.is_dir())
            .then(|| self.source.clone())
    }

    pub fn alias(&self) -> Option<Alias> {
        self.flag.map(|_| Alias { real: self.source.clone(), name: self.mount.target.clone() })
    }

    /// The directory to serve for it, if any rule is about its files.
    pub fn served(&self, rules: &Rules) -> Result<Option<&Path>> {
        let (source, watches) = (&self.source, &rules.watches);
        let is_exposed = is_within(source, &rules.exposed);
        let has =
            |paths: &[PathBuf]| paths.iter().any(|path| path.starts_with(source) && path.exists());
        let has_covers = has(&rules.hidden) || !self.mount.is_read_only && has(&rules.read_only);
        let why = if !is_exposed
            && (is_within(source, &rules.hidden) || self.flag.is_none() && has_covers)
        {
            "it holds the host's secrets or leads out, as an engine's socket does; leave it out"
        } else if !is_exposed && !self.mount.is_read_only && is_within(source, &rules.read_only) {
            "a later run would trust what the workload writes there; mount it with :ro"
        } else {
            let is_watched = watches
                .paths
                .iter()
                .any(|watched| watches.applies(watched, source, source.is_dir()) != Applies::No);
            let is_served = self.flag.is_some()
                && (is_watched || has_covers || rules.projects.contains(source));
            return Ok(if source.is_dir() { Some(&**source) } else { source.parent() }
                .filter(|_| is_served));
        };
        bail!(
            "mounting {0} is refused: {why}, or add `--expose {0}` before `run`",
            source.display()
        )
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
        Self { source: mount.source.filter(|_| is_bind), ..mount }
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
        let odd = r#"/a,"b""#;
        assert_eq!(
            Mount::of_fields(&bind(Path::new(odd), Path::new("/t"))["--mount=".len()..]),
            mount(Some(odd), true)
        );
    }
}
