//! Decides which files a command sees, and which it may change.

mod access;
mod git;
mod layout;
mod project;
mod route;
mod store;
mod toolchains;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use self::access::{Access, FileFlags};
use self::git::Git;
use self::layout::Layout;
use self::project::Survey;
pub use self::route::Route;
use self::store::Store;
use self::toolchains::Toolchains;
use super::directories::Directories;
use crate::attach::Footprint;
use crate::files::git::DOT_GIT;
use crate::files::git_config::Setting;
use crate::files::{Rules, is_within, names};
use crate::log::{self, Level};
use crate::sandbox::{Cover, Item, View, sockets};
use crate::secrets::Isolation;

/// For a user who has no home.
const SPARE_HOME: &str = "/home/outbound";

pub struct Plan {
    access: Access,
    /// None where the command has the machine's root directory, or a container's.
    layout: Option<Layout>,
    pub home: PathBuf,
    store: Store,
    covers: BTreeMap<PathBuf, Cover>,
    pinned: BTreeSet<PathBuf>,
    pub rules: Rules,
    /// The `.env` files that are hidden.
    pub env_files: Vec<PathBuf>,
}

/// Where a run starts.
pub struct Start {
    directory: PathBuf,
    home: Option<Route>,
    /// The project and its git directory, if there is a project.
    pub projects: Vec<PathBuf>,
}

impl Start {
    pub fn here() -> Result<Self> {
        let directory = std::env::current_dir().context("the working directory cannot be found")?;
        let home = std::env::home_dir().filter(|home| home.is_absolute()).map(Route::to);
        let home = home.filter(|home| home.real.parent().is_some());
        let project = project::find(&directory, home.as_ref().map(|home| &*home.real));
        let shared = project.as_ref().and_then(|root| {
            project::git_directories(root).pop().filter(|git| !git.starts_with(root))
        });
        Ok(Self { directory, home, projects: project.into_iter().chain(shared).collect() })
    }

    /// What a run's own home directory goes by.
    pub fn key(&self) -> &Path {
        self.projects.first().unwrap_or(&self.directory)
    }

    /// The same, with only this directory as its project.
    pub fn narrowed_to(self, project: Option<PathBuf>) -> Self {
        Self { projects: project.into_iter().collect(), ..self }
    }

    pub fn check(&self, access: &Access) -> Result<()> {
        if self.projects.is_empty() && !access.has_all_files && access.write.is_empty() {
            bail!(
                "{} is no project, and the command would be given all of it; start in a project's directory, name one with --write PATH, or give it all of your files with --danger-all-files",
                self.directory.display()
            );
        }
        Ok(())
    }
}

impl Plan {
    /// The default view. What is kept between runs goes by `key`. `programs` are given wherever they are.
    pub fn for_command(
        start: &Start,
        access: Access,
        key: &Path,
        programs: &[PathBuf],
        directories: &Directories,
    ) -> Result<Self> {
        let (mut plan, settings) = Self::for_projects(&start.projects, access, key, directories)?;
        if plan.access.has_all_files {
            return Ok(plan);
        }
        let home = start.home.clone().unwrap_or_else(|| Route::to(SPARE_HOME));
        let mut layout = Layout::of_system();
        let (system, writable) = (layout.given(), plan.rules.projects.clone());
        let toolchains = Toolchains::find(programs, &home.real, &system, &writable);
        layout.add_devices_and_temporary();
        let existing = |routes: &[Route]| {
            routes.iter().filter(|route| route.real.exists()).cloned().collect::<Vec<_>>()
        };
        let projects = start.projects.iter().map(Route::to);
        for route in
            projects.chain(existing(&plan.access.write)).chain(existing(&plan.access.expose))
        {
            layout.add(&route, Item::Writable);
        }
        plan.rules.homes = layout.add_home(&home, &plan.store)?;
        let named =
            std::env::var_os("PWD").map(Route::to).filter(|named| named.real == start.directory);
        named.iter().for_each(|named| layout.add_links(named));
        toolchains
            .read
            .iter()
            .chain(&existing(&plan.access.read))
            .for_each(|route| layout.add_readable(route));
        layout.add_own(&start.directory, Item::Directory);
        layout.add_own(&directories.stage, Item::Directory);
        let hidden = plan
            .covers
            .iter()
            .filter(|(path, cover)| **cover == Cover::Hidden && is_within(path, &writable));
        for (file, text) in git::home_files(
            &settings,
            &home.real,
            &hidden.map(|(path, _)| &**path).collect::<Vec<_>>(),
        ) {
            layout.add_own(&file, Item::Preamble(text));
        }
        toolchains.shims.iter().for_each(|shims| layout.replace_by_links(shims));
        // A tool may need a dot directory for itself.
        let is_plain = |above: &&Path| {
            let below =
                above.strip_prefix(&home.real).ok().filter(|below| below.file_name().is_some());
            below.is_some_and(|below| !below.as_os_str().as_encoded_bytes().starts_with(b"."))
                && !layout.shows(above)
        };
        plan.rules.beside_projects = writable
            .iter()
            .filter_map(|project| project.parent())
            .filter(is_plain)
            .map(Path::to_owned)
            .collect();
        layout.add_own(&home.real.join(crate::trust::NSS_IN_HOME), Item::Directory);
        plan.pinned.extend(layout.movable().flat_map(Path::ancestors).map(Path::to_owned));
        let hidden = toolchains
            .hidden
            .into_iter()
            .chain(layout.other_homes())
            .filter(|path| !plan.access.is_exposed(path));
        plan.covers.extend(hidden.map(|path| (path, Cover::Hidden)).collect::<Vec<_>>());
        (plan.layout, plan.home) = (Some(layout), home.real);
        Ok(plan)
    }

    /// For a container, whose projects are its writable bind mounts.
    pub fn for_mounts(
        projects: &[PathBuf],
        access: Access,
        directories: &Directories,
    ) -> Result<Self> {
        let key = projects.first().map_or(Path::new("/"), PathBuf::as_path);
        Ok(Self::for_projects(projects, access, key, directories)?.0)
    }

    /// Also returns the user's settings for git.
    fn for_projects(
        projects: &[PathBuf],
        access: Access,
        key: &Path,
        directories: &Directories,
    ) -> Result<(Self, Vec<Setting>)> {
        let mut plan = Self {
            layout: None,
            home: PathBuf::new(),
            store: Store::of(key, &directories.projects),
            covers: BTreeMap::new(),
            pinned: BTreeSet::new(),
            rules: Rules {
                exposed: access.expose.iter().map(|route| route.real.clone()).collect(),
                ..Rules::default()
            },
            env_files: Vec::new(),
            access: access.clone(),
        };
        access.hide.iter().for_each(|route| plan.cover(route, Cover::Hidden));
        if access.has_all_files {
            access.read.iter().for_each(|route| plan.cover(route, Cover::ReadOnly));
            return Ok((plan, Vec::new()));
        }
        let written = access.write.iter().map(|route| &route.real).filter(|path| path.is_dir());
        let all: BTreeSet<_> = projects.iter().chain(written).cloned().collect();
        let is_outermost = |path: &&PathBuf| {
            projects.contains(path) || !path.ancestors().skip(1).any(|above| all.contains(above))
        };
        plan.rules.projects = all.iter().filter(is_outermost).cloned().collect();
        plan.pinned.extend(
            access.read.iter().chain(&access.write).flat_map(Route::steps).map(Path::to_owned),
        );
        let is_inside = |route: &&Route| is_within(&route.real, &plan.rules.projects);
        for route in access.read.iter().filter(is_inside).collect::<Vec<_>>() {
            plan.cover(route, Cover::ReadOnly);
            let inside = access.write.iter().filter(|write| write.real.starts_with(&route.real));
            inside.for_each(|write| plan.cover(write, Cover::Writable));
        }

        let git = Git::outside(&plan.rules.projects);
        let settings =
            git.users_settings(projects.first().map_or(Path::new("/"), PathBuf::as_path));
        plan.add_survey(Survey::of(&plan.rules.projects, &settings), &git, directories)?;
        let hidden: Vec<_> = access.hide.iter().map(|route| &*route.real).collect();
        for file in plan.rules.projects.iter().filter_map(|project| git.tracked(project, &hidden)) {
            log::line(
                Level::Warn,
                format_args!(
                    "{} is hidden, but git tracks it: the command can read it from git, and `git commit -a` would commit it as emptied",
                    file.display()
                ),
            );
        }
        Ok((plan, settings))
    }

    fn add_survey(&mut self, survey: Survey, git: &Git, directories: &Directories) -> Result<()> {
        if let Some(closed) = survey.unreadable_settings.first() {
            bail!(
                "{0} cannot be read, and may say what git runs; if an earlier command did that, undo it with `chmod u+rX {0}`",
                closed.display()
            );
        }
        let named = self.access.write.iter().chain(&self.access.expose).map(|route| &route.real);
        let is_protected = |path: &&PathBuf| {
            let mut below =
                self.rules.projects.iter().filter_map(|project| path.strip_prefix(project).ok());
            below.any(|below| {
                below.iter().any(|part| part == DOT_GIT)
                    || names::depth_below_protected(below, &survey.names).is_some()
            }) || survey.read_only.iter().any(|route| route.real == **path)
                || survey.repositories.iter().any(|own| path.parent() == Some(own))
        };
        self.rules.unprotected = named.filter(is_protected).cloned().collect();
        for route in survey
            .read_only
            .iter()
            .filter(|route| !is_within(&route.real, &self.rules.unprotected))
            // The rest of it is still protected by its name.
            .filter(|route| {
                !self.rules.unprotected.iter().any(|inside| inside.starts_with(&route.real))
            })
            .collect::<Vec<_>>()
        {
            self.pinned.extend(route.steps().map(Path::to_owned));
            if is_within(&route.real, &self.rules.projects) {
                self.cover(route, Cover::ReadOnly);
            }
        }
        self.pinned
            .extend(survey.repositories.iter().flat_map(|own| own.ancestors()).map(Path::to_owned));
        survey
            .unreadable
            .iter()
            .for_each(|directory| self.cover(&Route::to(directory), Cover::Hidden));
        for project in self.rules.projects.clone() {
            let files: Vec<_> =
                survey.env_files.iter().filter(|file| file.starts_with(&project)).collect();
            for file in Store::of(&project, &directories.projects).untracked(&files, git)? {
                let route = Route::to(&file);
                let is_named = |named: &Route| named.real == route.real;
                let Access { read, write, expose, .. } = &self.access;
                if is_within(&route.real, &self.rules.projects)
                    && ![read, write, expose].into_iter().flatten().any(is_named)
                {
                    self.cover(&route, Cover::Hidden);
                    self.env_files.push(file);
                }
            }
        }
        let is_withheld = |file: &PathBuf| {
            is_within(file, &self.rules.projects) && !is_within(file, &self.rules.unprotected)
        };
        self.rules.git_credentials =
            survey.git_credentials.into_iter().filter(is_withheld).collect();
        self.pinned.extend(
            self.rules
                .git_credentials
                .iter()
                .flat_map(|file| file.ancestors().skip(1))
                .map(Path::to_owned),
        );
        let directories =
            survey.env_directories.into_iter().chain(self.rules.projects.iter().cloned());
        self.rules.env_files.directories =
            directories.collect::<BTreeSet<_>>().into_iter().collect();
        (self.rules.remotes, self.rules.other_worktrees) = (survey.remotes, survey.other_worktrees);
        self.rules.env_files.known = survey.env_files;
        (self.rules.repositories, self.rules.names) = (survey.repositories, survey.names);
        Ok(())
    }

    /// Keeps the command from the files that `outbound` itself depends on.
    pub fn protect(&mut self, footprint: &Footprint) {
        for (path, cover) in &footprint.files {
            let route = Route::to(path);
            // What is not a file or a directory, such as a pipe from the shell, has nothing to cover.
            let is_special =
                Path::new(path).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
            if !is_special
                && !route.real.starts_with("/proc")
                && !self.access.is_exposed(&route.real)
            {
                self.cover(&route, cover.clone());
                if *cover == Cover::Hidden && route.real.is_file() {
                    self.rules.secret_files.push(path.into());
                }
            }
        }
        let in_projects = footprint
            .directories
            .iter()
            .map(Route::to)
            .filter(|route| is_within(&route.real, &self.rules.projects));
        in_projects.collect::<Vec<_>>().iter().for_each(|route| self.cover(route, Cover::ReadOnly));
    }

    /// Points the variables for the home at the command's own.
    pub fn export(&self, environment: &mut BTreeMap<OsString, OsString>) {
        if self.layout.is_some() {
            environment.remove(OsStr::new("GIT_CONFIG_GLOBAL"));
            let home = environment.entry("HOME".into()).or_default();
            if home.is_empty() || Route::to(&home).real != self.home {
                *home = self.home.clone().into();
            }
        }
    }

    /// What a `fromCommand` gets in place of the directories that the command can write.
    pub fn isolation(&self) -> Result<Isolation> {
        let mut isolation = Isolation::default();
        for project in &self.rules.projects {
            let name = format!(
                "from-command/{}",
                &crate::crypto::sha256(project.as_os_str().as_encoded_bytes())[..16]
            );
            isolation.replaced.push((project.clone(), self.store.directory(&name)?));
        }
        isolation.kept = self
            .covers
            .iter()
            .filter(|(_, cover)| **cover != Cover::Writable)
            .map(|(path, _)| path.clone())
            .collect();
        isolation.links = self.pinned.iter().filter(|path| path.is_symlink()).cloned().collect();
        Ok(isolation)
    }

    pub fn into_view(mut self, directories: &Directories) -> View {
        self.pinned.extend(Route::to(&directories.stage_as_named).steps().map(Path::to_owned));
        let sockets =
            sockets::leading_out().into_iter().filter_map(|path| path.canonicalize().ok());
        let sockets = sockets.filter(|socket| !is_within(socket, &self.rules.exposed));
        self.covers.extend(
            sockets
                .chain(sockets::other_hosts())
                .map(|path| (path, Cover::Hidden))
                .collect::<Vec<_>>(),
        );
        // Or a later run would find them under another name, and not hide them.
        let in_home: Vec<_> =
            sockets::in_home().filter(|path| path.exists()).map(Route::to).collect();
        self.pinned.extend(in_home.iter().flat_map(Route::steps).map(Path::to_owned));

        // The stage is mounted over all that is there, such as a handler that was just built.
        let layout = self.layout.as_ref();
        let is_seen = |path: &Path| {
            !path.starts_with(&directories.stage)
                && layout.is_none_or(|layout| layout.shows_part_of(path))
        };
        self.covers.retain(|path, _| is_seen(path));
        self.pinned.retain(|path| layout.is_none_or(|layout| layout.shows_part_of(path)));
        let with = |wanted: Cover| {
            self.covers
                .iter()
                .filter(|(_, cover)| **cover == wanted)
                .map(|(path, _)| path.clone())
                .collect::<Vec<_>>()
        };
        let [hidden, read_only, writable] =
            [Cover::Hidden, Cover::ReadOnly, Cover::Writable].map(with);
        self.rules.secret_files.retain(|file| {
            let real = Route::to(file).real;
            is_seen(&real) && !real.parent().is_some_and(|directory| is_within(directory, &hidden))
        });
        let is_single = |path: &Path| {
            !path.is_dir() && !is_within(path.parent().unwrap_or(path), &hidden) && is_seen(path)
        };
        let users = self.access.hide.iter().map(|route| &route.real).chain(&self.env_files);
        self.rules.hides_single_files =
            { users }.any(|path| is_single(path) && (path.is_file() || !path.exists()));
        let not_executable = watches::not_executable(&self.rules.watches, layout);
        View {
            root: self.layout.map(Layout::into_root),
            stage: directories.stage.clone(),
            files: Vec::new(),
            covers: self.covers.into_iter().map(|(path, cover)| (path.into(), cover)).collect(),
            not_executable,
            rules: Rules {
                hidden,
                read_only,
                writable,
                pinned: self.pinned.into_iter().collect(),
                ..self.rules
            },
        }
    }

    /// Hiding wins for a file that is both hidden and read-only.
    fn cover(&mut self, route: &Route, cover: Cover) {
        self.pinned.extend(route.steps().map(Path::to_owned));
        if self.covers.get(&route.real) != Some(&Cover::Hidden) {
            self.covers.insert(route.real.clone(), cover);
        }
    }
}
