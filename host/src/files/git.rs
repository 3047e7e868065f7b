//! The files that decide what git runs: hooks, configuration, and pointers to other git directories.
//!
//! Git finds a repository by what a directory holds, whatever its name. So a directory is checked when
//! it gets the entry that makes it one, and is protected from then on.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use super::{Entry, OUTSIDE_THE_PROJECT, Rules, git_config, is_within, open_exactly, reopen};

pub const DOT_GIT: &str = ".git";
const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const COMMON: &str = "commondir";
/// What git itself writes there, for `.git/worktrees/NAME`.
const USUAL_COMMON: &[u8] = b"../..\n";
const DRAFT_LIFE: Duration = Duration::from_secs(10);
const MAX_FILE: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `.git`: a directory, or a file that names one.
    DotGit,
    Config,
    CommonDirectory,
    Hooks,
    Hook,
}

/// Why something is refused, for the user.
pub type Checked<T = ()> = Result<T, String>;

pub fn role(path: &Path) -> Option<Role> {
    let is_in_repository =
        |path: &Path| path.parent().is_some_and(|parent| is_repository(parent, None));
    let is_hooks = |path: &Path| is_named(path, "hooks") && is_in_repository(path);
    if path.ancestors().skip(1).any(is_hooks) {
        let is_sample = path.extension().is_some_and(|extension| extension == "sample");
        (!is_sample).then_some(Role::Hook)
    } else if is_hooks(path) {
        Some(Role::Hooks)
    } else if is_named(path, DOT_GIT) {
        Some(Role::DotGit)
    } else if CONFIGS.iter().any(|name| is_named(path, name)) && is_in_repository(path) {
        Some(Role::Config)
    } else {
        is_named(path, COMMON).then_some(Role::CommonDirectory)
    }
}

/// Whether creating `path` turns its directory into a repository.
pub fn completes_repository(path: &Path) -> bool {
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return false };
    ["HEAD", COMMON, "objects", "refs"].iter().any(|marker| is_named(path, marker))
        && is_repository(directory, Some(name))
        && !is_repository(directory, None)
}

/// Wider than git's own test. `HEAD` is enough, as the other two can be sockets, which are made
/// unchecked. And it is not needed, as a worktree brings its own.
fn is_repository(directory: &Path, added: Option<&OsStr>) -> bool {
    let has = |name: &str| {
        let is_absent = |error: io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        };
        added.is_some_and(|added| {
            added.eq_ignore_ascii_case(name)
                && (added == name || name != "HEAD" || ignores_case(directory))
        }) || !directory.join(name).symlink_metadata().is_err_and(is_absent)
    };
    is_named(directory, DOT_GIT)
        || has("HEAD") && !holds_branches(directory)
        || has("objects") && has("refs")
        || has(COMMON)
}

fn ignores_case(directory: &Path) -> bool {
    let other_case = |entry: fs::DirEntry| {
        let name = entry.file_name();
        [name.to_ascii_uppercase(), name.to_ascii_lowercase()]
            .into_iter()
            .find(|other| *other != name)
    };
    directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(other_case)
        .take(1)
        .any(|other| directory.join(other).exists())
}

/// Whether renaming this directory could make a repository of one that has not been checked.
pub fn hides_repository(directory: &Path) -> bool {
    is_named(directory, "remotes")
        || holds_branches(directory) && directory.join("HEAD").symlink_metadata().is_ok()
}

/// These have a `HEAD` too, beside branches of any name.
fn holds_branches(directory: &Path) -> bool {
    is_named(directory, "logs")
        || directory.parent().is_some_and(|parent| is_named(parent, "remotes"))
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

pub fn is_below_dot_git(path: &Path) -> bool {
    path.ancestors().skip(1).any(|above| is_named(above, DOT_GIT))
}

/// Checks what a directory holds before it becomes a repository. Its files are written anew, as the
/// command may still have them open, or under another name.
pub fn adopt(directory: impl AsFd, path: &Path, rules: &Rules) -> Checked {
    let is_sample = |hook: io::Result<fs::DirEntry>| {
        hook.is_ok_and(|hook| hook.path().extension().is_some_and(|kind| kind == "sample"))
    };
    let hooks = path.join("hooks");
    match hooks.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Ok(found) if found.is_dir() && hooks.read_dir().is_ok_and(|mut all| all.all(is_sample)) => {
        }
        _ => return Err("it would make a git repository with hooks".to_owned()),
    }
    for (name, role) in CONFIGS
        .map(|name| (name, Role::Config))
        .into_iter()
        .chain([(COMMON, Role::CommonDirectory)])
    {
        if let Some(content) = read(&directory, name.as_ref())? {
            check_content(role, &path.join(name), &[], &content, rules)?;
            replace(&directory, name.as_ref(), &content).map_err(|error| error.to_string())?;
        }
    }
    Ok(())
}

/// Git changes these files by renaming a new one over them. This puts a checked copy there instead.
pub fn rename_checked(
    role: Role,
    from: &Entry,
    to: &Entry,
    rules: &Rules,
) -> Checked<io::Result<()>> {
    let old = read(&to.directory, &to.name)?.unwrap_or_default();
    let mut new = read(&from.directory, &from.name)?.unwrap_or_default();
    if rules.git_credentials.contains(&to.path) {
        new = super::git_credentials::restored(&old, &new);
    }
    check_content(role, &to.path, &old, &new, rules)?;
    Ok(replace(&to.directory, &to.name, &new)
        .and_then(|()| Ok(rustix::fs::unlinkat(&from.directory, &from.name, AtFlags::empty())?)))
}

/// A file whose new content is not known yet. The command writes to a buffer, which is copied into the
/// file once it has been checked.
pub struct Draft {
    pub path: PathBuf,
    role: Role,
    buffer: File,
    file: File,
    opened: Instant,
    /// How much of the buffer has been looked at.
    length: u64,
}

impl Draft {
    /// Also returns the buffer.
    pub fn new(role: Role, path: &Path, mut file: File) -> io::Result<(Self, OwnedFd)> {
        // Git reads this one back before it does anything else that could be noticed.
        if role == Role::CommonDirectory && is_worktrees(path) {
            file.write_all(USUAL_COMMON)?;
        }
        let buffer = File::from(empty_buffer()?);
        let theirs = reopen(&buffer, OFlags::RDWR)?;
        Ok((
            Self { path: path.to_owned(), role, buffer, file, opened: Instant::now(), length: 0 },
            theirs,
        ))
    }

    /// Nothing tells when the command closes the buffer.
    pub fn is_recent(&self) -> bool {
        self.opened.elapsed() < DRAFT_LIFE
    }

    /// Checks and copies what has been written, if that has grown.
    pub fn update(&mut self, rules: &Rules) -> Checked {
        let length = self.buffer.metadata().map_or(0, |buffer| buffer.len().min(MAX_FILE));
        if std::mem::replace(&mut self.length, length) == length {
            return Ok(());
        }
        let mut content = vec![0; length as usize];
        self.buffer.read_exact_at(&mut content, 0).map_err(|error| error.to_string())?;
        check_content(self.role, &self.path, &[], &content, rules)?;
        self.file
            .write_all_at(&content, 0)
            .and_then(|()| self.file.set_len(length))
            .map_err(|error| error.to_string())
    }
}

/// A read-only copy of a configuration.
pub fn without_credentials(config: OwnedFd) -> io::Result<OwnedFd> {
    let (mut text, mut copy) = (Vec::new(), File::from(empty_buffer()?));
    File::from(config).take(MAX_FILE).read_to_end(&mut text)?;
    copy.write_all(&super::git_credentials::blanked(&text))?;
    Ok(reopen(&copy, OFlags::RDONLY)?)
}

pub fn empty_buffer() -> rustix::io::Result<OwnedFd> {
    rustix::fs::memfd_create("buffer", rustix::fs::MemfdFlags::CLOEXEC)
}

fn check_content(role: Role, path: &Path, old: &[u8], new: &[u8], rules: &Rules) -> Checked {
    let is_harmless = match role {
        Role::Config => {
            let directory = path.parent().unwrap_or(path);
            let is_own = rules.repositories.iter().any(|own| own == directory);
            let (old, new) = git_config::parse(old)
                .zip(git_config::parse(new))
                .ok_or("it is not valid git configuration")?;
            return git_config::unsafe_change(&old, &new, directory, is_own.then_some(&rules.remotes))
                .map_or(Ok(()), |key| Err(format!("git's setting {key} is protected; set it outside, or add --write with this path")));
        }
        Role::CommonDirectory => new == USUAL_COMMON && is_worktrees(path),
        Role::DotGit if rules.project_of(path).is_some() => is_usual_pointer(path, new, rules),
        Role::DotGit
            if pointer(new).is_some_and(|target| is_within(target, &rules.repositories)) =>
        {
            return Err(OUTSIDE_THE_PROJECT.to_owned());
        }
        Role::DotGit => true,
        Role::Hooks | Role::Hook => false,
    };
    is_harmless.then_some(()).ok_or_else(|| "it would point git at another directory".to_owned())
}

pub fn is_worktrees(common: &Path) -> bool {
    common.ancestors().nth(2).is_some_and(|above| is_named(above, "worktrees"))
}

/// Whether it leads into the `.git` of a directory above, or into the project's own.
fn is_usual_pointer(file: &Path, content: &[u8], rules: &Rules) -> bool {
    let Some(target) = pointer(content) else { return false };
    let mut parts = target.components().skip_while(|part| *part == Component::ParentDir).peekable();
    let is_inside = match target.is_absolute() {
        true => {
            is_within(target, &rules.repositories)
                || file.ancestors().skip(2).any(|above| target.starts_with(above.join(DOT_GIT)))
        }
        false => parts.peek() == Some(&Component::Normal(DOT_GIT.as_ref())),
    };
    is_inside && parts.all(|part| part != Component::ParentDir) && !holds_branches(target)
}

/// The directory that a `.git` file names.
pub fn pointer(content: &[u8]) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(content.strip_prefix(b"gitdir: ")?.trim_ascii_end())))
}

/// None if there is no file, or a directory in its place.
fn read(directory: impl AsFd, name: &OsStr) -> Checked<Option<Vec<u8>>> {
    let read = || {
        let handle = match open_exactly(directory, name) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            handle => handle?,
        };
        let status = rustix::fs::fstat(&handle)?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => return Ok(None),
            FileType::RegularFile if status.st_size.unsigned_abs() < MAX_FILE => {}
            _ => return Err(io::Error::other("it is no regular file under 1 MiB")),
        }
        let mut content = Vec::new();
        File::from(reopen(handle, OFlags::RDONLY)?).take(MAX_FILE).read_to_end(&mut content)?;
        Ok(Some(content))
    };
    read().map_err(|error| format!("git's {} cannot be checked: {error}", name.display()))
}

/// The new file has the owner and the mode of the old one, or else the directory's owner.
fn replace(directory: impl AsFd, name: &OsStr, content: &[u8]) -> io::Result<()> {
    let temporary = format!("outbound-{}.tmp", crate::random::hex::<8>());
    let old = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(old.map_or(0o644, |old| old.st_mode & 0o666));
    let mut file = File::from(rustix::fs::openat(&directory, &temporary, flags, mode)?);
    let owner = old.or_else(|_| rustix::fs::fstat(&directory))?;
    // Only root can, and only root needs to.
    let _ = std::os::unix::fs::fchown(&file, Some(owner.st_uid), Some(owner.st_gid));
    file.write_all(content)
        .and_then(|()| Ok(rustix::fs::renameat(&directory, &temporary, &directory, name)?))
        .inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&directory, &temporary, AtFlags::empty());
        })
}
