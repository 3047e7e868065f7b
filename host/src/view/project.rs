//! Finds the project, its git directories, and the files in it that must be hidden or protected.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use outbound_common::paths::entries_of;
use outbound_sandbox::files::git::{DOT_GIT, gitdir_target};
use outbound_sandbox::files::git_config::Setting;
use outbound_sandbox::files::{git_config, git_credentials, is_within, names};
use rustix::fs::{Access, access};
use tracing::warn;

use super::resolved_path::ResolvedPath;

/// The maximum number of directories to scan in one project, breadth first.
pub const MAX_DIRECTORIES: usize = 50_000;
/// The same limit as git's.
const MAX_INCLUDE_DEPTH: u8 = 10;

/// The result of scanning the writable directories.
#[derive(Default)]
pub struct ProjectScan {
    /// The projects' own git directories.
    pub repositories: Vec<PathBuf>,
    /// Files that git runs or reads as configuration, and the targets of protected symlinks.
    pub read_only: Vec<ResolvedPath>,
    /// Relative hook directories from `core.hooksPath`.
    pub names: Vec<PathBuf>,
    pub env_files: Vec<PathBuf>,
    /// Directories that contain a `.env` file or a template for one.
    pub env_directories: BTreeSet<PathBuf>,
    /// Unreadable directories. They may contain anything, and the command could make them readable.
    pub unreadable: Vec<PathBuf>,
    /// Unreadable git settings, which could name other files to protect.
    pub unreadable_settings: Vec<PathBuf>,
    /// Git configuration files that contain credentials.
    pub git_credentials: BTreeSet<PathBuf>,
    pub remotes: Vec<String>,
    pub other_worktrees: Vec<PathBuf>,
}

/// The git work tree that contains `directory`, or else `directory` itself. `None` for the home
/// directory and its ancestors.
pub fn find(directory: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let can_be_project =
        |root: &&Path| root.parent().is_some() && !home.is_some_and(|home| home.starts_with(root));
    let owner = directory.metadata().ok()?.uid();
    let is_work_tree = |root: &&Path| {
        let dot_git = root.join(DOT_GIT);
        dot_git.symlink_metadata().is_ok_and(|found| {
            found.uid() == owner && (found.is_file() || dot_git.join("HEAD").exists())
        })
    };
    let mut candidates = directory.ancestors().take_while(can_be_project).peekable();
    let nearest = *candidates.peek()?;
    Some(candidates.find(is_work_tree).unwrap_or(nearest).to_owned())
}

/// A work tree's git directory, followed by the common directory if it shares one with other
/// worktrees. A directory outside the work tree counts only if it points back to this work tree.
pub fn git_directories(root: &Path) -> Vec<PathBuf> {
    let dot_git = root.join(DOT_GIT);
    let Some(own) = git_directory(&dot_git) else { return Vec::new() };
    let named_in = |file: &str| {
        let named = fs::read(own.join(file)).ok()?;
        own.join(OsStr::from_bytes(named.trim_ascii_end())).canonicalize().ok()
    };
    let is_root = |(key, value): &Setting| {
        key == "core.worktree" && ResolvedPath::to(own.join(value)).real == root
    };
    match named_in("commondir") {
        Some(common) if named_in("gitdir") == Some(dot_git) && own.starts_with(&common) => {
            vec![own, common]
        }
        _ if own.starts_with(root) || settings_in(&own.join("config")).iter().any(is_root) => {
            vec![own]
        }
        _ => Vec::new(),
    }
}

fn git_directory(dot_git: &Path) -> Option<PathBuf> {
    match dot_git.is_file() {
        true => {
            dot_git.with_file_name(gitdir_target(&fs::read(dot_git).ok()?)?).canonicalize().ok()
        }
        false => dot_git.canonicalize().ok(),
    }
}

fn settings_in(file: &Path) -> Vec<Setting> {
    let text = file.is_file().then(|| fs::read(file).ok()).flatten();
    text.and_then(|text| git_config::parse(&text)).unwrap_or_default()
}

impl ProjectScan {
    /// `settings` are git's system and global settings.
    pub fn of(projects: &[PathBuf], settings: &[Setting]) -> Self {
        let mut scan = Self::default();
        for project in projects {
            let own = git_directories(project);
            scan.find_other_worktrees(own.last(), projects);
            let own_settings = own.iter().flat_map(|own| settings_in(&own.join("config")));
            scan.remotes.extend(
                own_settings
                    .filter_map(|(key, _)| Some(key.strip_suffix(".url")?.to_owned()))
                    .filter(|key| key.starts_with("remote.")),
            );
            scan.read_only.extend(
                own.iter()
                    .map(|own| ResolvedPath::to(own.join("hooks")))
                    .filter(|hooks| hooks.real.exists()),
            );
            scan.read_only.extend(
                Some(project.join(DOT_GIT)).filter(|file| file.is_file()).map(ResolvedPath::to),
            );
            scan.repositories.extend(own);
            scan.add_settings(settings, project, project, 0);
            scan.walk(project);
        }
        scan
    }

    fn find_other_worktrees(&mut self, common: Option<&PathBuf>, projects: &[PathBuf]) {
        let all = common.and_then(|common| common.join("worktrees").read_dir().ok());
        let is_elsewhere = |directory: &PathBuf| {
            let named = fs::read(directory.join("gitdir")).unwrap_or_default();
            let dot_git = directory.join(OsStr::from_bytes(named.trim_ascii_end())).canonicalize();
            dot_git.is_ok_and(|dot_git| !is_within(&dot_git, projects))
        };
        let elsewhere =
            all.into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_elsewhere);
        self.other_worktrees.extend(elsewhere);
    }

    fn walk(&mut self, project: &Path) {
        let mut queue = VecDeque::from([project.to_owned()]);
        for _ in 0..MAX_DIRECTORIES {
            let Some(directory) = queue.pop_front() else { return };
            let entries = match directory
                .read_dir()
                .and_then(|entries| directory.join(".").metadata().map(|_| entries))
            {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.unreadable.push(directory);
                    continue;
                }
                entries => entries.into_iter().flatten().flatten(),
            };
            let holds_packages = directory != project
                && directory.file_name().is_some_and(names::is_package_directory);
            for entry in entries {
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
                if name == DOT_GIT {
                    self.add_repository(&directory);
                } else if kind.is_dir() {
                    let is_cargos = name == "target" && entry.path().join("CACHEDIR.TAG").exists();
                    queue.extend((!is_cargos && !holds_packages).then(|| entry.path()));
                } else if names::is_env_file_or_template(&name) && entry.path().is_file() {
                    self.env_directories.insert(directory.clone());
                    self.env_files.extend(names::is_env_file(&name).then(|| entry.path()));
                } else if kind.is_symlink() {
                    let below = entry
                        .path()
                        .strip_prefix(project)
                        .map(|below| names::depth_below_protected(below, &self.names));
                    self.read_only
                        .extend(below.ok().flatten().map(|_| ResolvedPath::to(entry.path())));
                }
            }
        }
        let project = project.display();
        warn!(
            "{project} has over {MAX_DIRECTORIES} directories, and only the nearest were searched for .env files; --hide any that are deeper"
        );
    }

    fn add_repository(&mut self, work_tree: &Path) {
        let own = git_directory(&work_tree.join(DOT_GIT));
        self.check_readable(&work_tree.join(DOT_GIT));
        for directory in own.into_iter().chain(git_directories(work_tree).into_iter().skip(1)) {
            ["commondir", "config", "config.worktree", "gitdir", "hooks"]
                .iter()
                .for_each(|name| self.check_readable(&directory.join(name)));
            let hooks = entries_of(&directory.join("hooks")).map(|hook| hook.path());
            let configs = ["config", "config.worktree"].map(|name| directory.join(name));
            let has_credentials = |file: &&PathBuf| {
                file.is_file()
                    && fs::read(file).is_ok_and(|text| git_credentials::blanked(&text) != text)
            };
            self.git_credentials.extend(
                configs.iter().filter(has_credentials).map(|file| ResolvedPath::to(file).real),
            );
            let all = hooks.chain(configs.clone()).chain([directory.join("hooks")]);
            self.read_only.extend(all.filter(|path| path.is_symlink()).map(ResolvedPath::to));
            configs
                .iter()
                .for_each(|file| self.add_settings(&settings_in(file), &directory, work_tree, 0));
        }
    }

    /// Records an unreadable path that the user owns, because a command could change its mode.
    fn check_readable(&mut self, path: &Path) {
        let needed =
            if path.is_dir() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
        let nearest = || path.ancestors().find_map(|above| Some((above, above.metadata().ok()?)));
        if access(path, needed) == Err(rustix::io::Errno::ACCESS)
            && let Some((unreadable, _)) =
                nearest().filter(|(_, found)| found.uid() == rustix::process::geteuid().as_raw())
        {
            self.unreadable_settings.push(unreadable.to_owned());
        }
    }

    /// Protects the files that `settings` refer to. `directory` contains the file that the settings
    /// came from.
    fn add_settings(
        &mut self,
        settings: &[Setting],
        directory: &Path,
        work_tree: &Path,
        depth: u8,
    ) {
        let expanded = |value: &str| match (value.strip_prefix("~/"), env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => value.into(),
        };
        for (key, value) in settings {
            if key == "core.hookspath" {
                let hooks = expanded(value);
                let name: PathBuf =
                    hooks.components().filter(|part| *part != Component::CurDir).collect();
                let is_name = name.components().all(|part| matches!(part, Component::Normal(_)))
                    && !name.starts_with(DOT_GIT);
                let resolved = ResolvedPath::to(work_tree.join(&hooks));
                self.check_readable(&resolved.real);
                let inside = entries_of(&resolved.real).map(|hook| hook.path());
                self.read_only
                    .extend(inside.filter(|hook| hook.is_symlink()).map(ResolvedPath::to));
                let is_name = is_name && name.file_name().is_some() && resolved.links.is_empty();
                self.read_only.extend(Some(resolved).filter(|resolved| {
                    resolved.real != work_tree && (!is_name || resolved.real.exists())
                }));
                self.names.extend(is_name.then_some(name));
            } else if key.starts_with("include")
                && key.ends_with(".path")
                && depth < MAX_INCLUDE_DEPTH
            {
                let file = directory.join(expanded(value));
                self.check_readable(&file);
                self.add_settings(
                    &settings_in(&file),
                    file.parent().unwrap_or(directory),
                    work_tree,
                    depth + 1,
                );
                self.read_only.push(ResolvedPath::to(file));
            } else if is_run_by_git(key) {
                let words = value
                    .split([' ', '"', '\''])
                    .filter(|word| word.contains('/') || word.contains('.'));
                let files =
                    words.map(|word| work_tree.join(expanded(word.trim_start_matches('!'))));
                self.read_only.extend(files.filter(|file| file.is_file()).map(ResolvedPath::to));
            }
        }
    }
}

/// Whether git runs this setting's value in ordinary use, which makes a script that it names
/// equivalent to a hook.
fn is_run_by_git(key: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or_default();
    let names = "askpass clean cmd command driver editor external fsmonitor helper pager process program smudge sshcommand textconv";
    names.split(' ').any(|known| known == name)
}
