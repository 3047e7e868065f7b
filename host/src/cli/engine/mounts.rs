//! Keeps the host's own files, and the sockets that lead out, from a container that mounts a directory
//! with them in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::engine::{Invocation, bind, bind_writable};
use crate::sandbox::{Cover, View};

/// One of the user's.
#[derive(Debug, PartialEq)]
struct Mount {
    /// None for a volume.
    source: Option<PathBuf>,
    target: PathBuf,
    is_read_only: bool,
}

pub fn is_mounted_over(invocation: &Invocation, path: &Path) -> bool {
    Mount::all_of(invocation).iter().any(|mount| path.starts_with(&mount.target))
}

/// The flags that lay the covers and pins of `view` over the user's mounts. Their stand-ins are made in `scratch`.
pub fn cover(invocation: &Invocation, view: &View, scratch: &Path) -> Result<Vec<String>> {
    let (empty_file, empty_directory) = (scratch.join("empty-file"), scratch.join("empty"));
    std::fs::write(&empty_file, "").and(std::fs::create_dir(&empty_directory))?;
    // A directory without a cover is only kept from being renamed. Parents come first.
    let pinned = view
        .pinned
        .iter()
        .map(Path::new)
        .filter(|path| path.is_dir() && !path.is_symlink())
        .map(|path| (path, None));
    let covers = view.covers.iter().map(|(path, cover)| (Path::new(path), Some(cover)));
    let places: BTreeMap<_, _> =
        pinned.chain(covers).chain([(Path::new(&view.stage), Some(&Cover::Hidden))]).collect();

    let (mounts, mut flags) = (Mount::all_of(invocation), Vec::new());
    for mount in &mounts {
        let Some(source) = mount.source.as_ref().and_then(|source| source.canonicalize().ok())
        else {
            continue;
        };
        let mut covered: Vec<&Path> = Vec::new();
        for (&path, &cover) in &places {
            if let Some(cover) = cover.filter(|_| source.starts_with(path)) {
                mount.check_inside(&source, cover, view)?;
            }
            let Some(below) =
                path.strip_prefix(&source).ok().filter(|below| !below.as_os_str().is_empty())
            else {
                continue;
            };
            let target = mount.target.join(below);
            let is_replaced = mounts.iter().any(|other| {
                target.starts_with(&other.target)
                    && other.target.starts_with(&mount.target)
                    && other.target != mount.target
            });
            if is_replaced || covered.iter().any(|above| path.starts_with(above)) {
                continue;
            }
            match cover {
                Some(Cover::Hidden) => {
                    check_stays_hidden(path, view)?;
                    flags.push(bind(
                        if path.is_dir() { &empty_directory } else { &empty_file },
                        &target,
                    ));
                    covered.push(path);
                }
                _ if mount.is_read_only => {}
                Some(_) => flags.push(bind(path, &target)),
                None if places
                    .iter()
                    .any(|(above, cover)| cover.is_some() && path.starts_with(above)) => {}
                None => flags.push(bind_writable(path, &target)),
            }
        }
    }
    Ok(flags)
}

/// The kernel drops a cover when its file is replaced, and nothing in a container could put it back.
fn check_stays_hidden(file: &Path, view: &View) -> Result<()> {
    if view
        .followed
        .iter()
        .any(|followed| Path::new(followed).canonicalize().is_ok_and(|real| real == file))
    {
        bail!(
            "{} holds a secret, and would show in the container once it is replaced; keep it outside the mounted directory, or in one of its own that you --hide",
            file.display()
        );
    }
    Ok(())
}

impl Mount {
    fn all_of(invocation: &Invocation) -> Vec<Self> {
        // Podman's `DIRECTORY:O` is an overlay of it.
        let root = invocation.image.split(':').next().filter(|_| invocation.has("rootfs"));
        let root = root.map(|source| Self {
            source: Some(source.into()),
            target: "/".into(),
            is_read_only: false,
        });
        invocation
            .values("volume")
            .map(Self::of_volume)
            .chain(invocation.values("mount").map(Self::of_fields))
            .chain(root)
            .collect()
    }

    /// For a `source` that has `cover`, or lies below what has it.
    fn check_inside(&self, source: &Path, cover: &Cover, view: &View) -> Result<()> {
        let why = match cover {
            _ if view.exposed.iter().any(|exposed| source.starts_with(exposed)) => return Ok(()),
            Cover::Hidden => {
                "it holds the host's secrets or leads out, as an engine's socket does; leave it out"
            }
            _ if self.is_read_only => return Ok(()),
            _ => "a later run would trust what the workload writes there; mount it with :ro",
        };
        bail!(
            "mounting {0} is refused: {why}, or add `--expose {0}` before `run`",
            source.display()
        )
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
        let mut is_quoted = false;
        let fields = text.split(|c| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        });
        let (mut mount, mut is_bind) =
            (Self { source: None, target: PathBuf::new(), is_read_only: false }, false);
        for field in fields {
            let field = field
                .strip_prefix('"')
                .and_then(|field| field.strip_suffix('"'))
                .unwrap_or(field)
                .replace("\"\"", "\"");
            let (key, value) = field.split_once('=').unwrap_or((&field, "true"));
            match &*key.to_lowercase() {
                "type" => is_bind = value.eq_ignore_ascii_case("bind"),
                "source" | "src" => mount.source = Some(value.into()),
                "target" | "destination" | "dst" | "dest" => mount.target = value.into(),
                "readonly" | "ro" => mount.is_read_only = matches!(value, "true" | "1"),
                _ => {}
            }
        }
        Self { source: mount.source.filter(|_| is_bind), ..mount }
    }
}

#[cfg(test)]
mod tests {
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
        let odd = r#"/a,"b""#;
        assert_eq!(
            Mount::of_fields(&bind(Path::new(odd), Path::new("/t"))["--mount=".len()..]),
            mount(Some(odd), true)
        );
    }
}
