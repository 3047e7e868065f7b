//! Finds the parts of the user's toolchains that the programs on the `PATH` need.
//!
//! Only the parts listed here are visible to the command, so the tokens and settings next to them
//! are not.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use outbound_sandbox::files::is_within;

use super::resolved_path::ResolvedPath;
use crate::variables;

const PROGRAM_DIRECTORIES: [&str; 3] = ["bin", "sbin", "shims"];
/// The visible parts when the prefix is the home or `~/.local`, whose `share` holds every
/// application's data.
const IN_SHARED_PREFIX: &str = "lib lib64 libexec include";
/// Pairs of a marker path and the parts of an installation prefix that are visible if the marker
/// exists.
const IN_PREFIX: [(&str, &str); 8] = [
    (".", "bin lib lib64 libexec include share pyvenv.cfg"),
    ("conda-meta", "conda-meta ssl compiler_compat x86_64-conda-linux-gnu aarch64-conda-linux-gnu"),
    // pyenv, rbenv, asdf, mise and the like
    ("shims", "shims versions version installs plugins pyenv.d rbenv.d"),
    ("bin/gofmt", "api pkg src VERSION go.env"),
    ("bin/java", "conf jmods release"),
    ("bin/mvn", "boot"),
    ("bin/volta", "tools"),
    ("Cellar", "Cellar opt"),
];
/// Programs that keep files elsewhere: the program, the variable for the directory, its default,
/// and the visible parts.
const DATA_DIRECTORIES: [(&str, &str, &str, &str); 4] = [
    ("rustup", "RUSTUP_HOME", ".rustup", "toolchains settings.toml"),
    ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", "global .tools"),
    ("asdf", "", "", ".tool-versions"),
];
/// These variables name a prefix whose `bin` need not be on the `PATH`.
const PREFIX_VARIABLES: [&str; 2] = ["GOROOT", "JAVA_HOME"];
/// Settings files to hide in each version that a version manager has installed.
const PER_VERSION_SETTINGS: [&str; 4] = [".condarc", ".npmrc", "etc/npmrc", "pip.conf"];
/// Extensions of files that programs load from their own directory.
const CODE_EXTENSIONS: [&str; 10] =
    ["bash", "cjs", "csh", "fish", "jar", "js", "mjs", "py", "sh", "so"];

pub struct Toolchains<'a> {
    pub read: Vec<ResolvedPath>,
    pub hidden: Vec<PathBuf>,
    /// Shim directories. pyenv and rbenv rewrite these after each install, and the install fails if
    /// they cannot.
    pub shims: Vec<PathBuf>,
    visited: BTreeSet<PathBuf>,
    home: &'a Path,
    /// System directories, which are always visible.
    system: &'a [PathBuf],
    /// Symlinks in these directories are not followed, because an earlier command may have created
    /// them.
    writable: &'a [PathBuf],
}

impl<'a> Toolchains<'a> {
    /// Finds the toolchains for the `PATH`, and for `programs`, which need not be on it.
    pub fn find(
        programs: &[PathBuf],
        home: &'a Path,
        system: &'a [PathBuf],
        writable: &'a [PathBuf],
    ) -> Self {
        let mut all = Self {
            read: Vec::new(),
            hidden: Vec::new(),
            shims: Vec::new(),
            visited: BTreeSet::new(),
            home,
            system,
            writable,
        };
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|path| path.is_absolute())
            .collect();
        let prefixes = PREFIX_VARIABLES
            .into_iter()
            .filter_map(variables::value)
            .map(|prefix| Path::new(&prefix).join("bin"));
        path.iter().cloned().chain(prefixes).for_each(|directory| all.add_directory(&directory));
        for (program, variable, default, parts) in DATA_DIRECTORIES {
            if path.iter().any(|directory| directory.join(program).exists()) {
                let location =
                    Some(variable).filter(|name| !name.is_empty()).and_then(variables::value);
                all.add_parts(&location.map_or_else(|| home.join(default), PathBuf::from), parts);
            }
        }
        programs.iter().for_each(|program| all.add_program(program));
        all.hidden
            .retain(|hidden| !all.read.iter().any(|resolved| resolved.real.starts_with(hidden)));
        all.shims.retain(|shims| !all.hidden.iter().any(|hidden| hidden.starts_with(shims)));
        all
    }

    fn add_directory(&mut self, directory: &Path) {
        let Some(resolved) = self
            .resolve_if_allowed(directory)
            .filter(|resolved| self.visited.insert(resolved.real.clone()))
        else {
            return;
        };
        let real = resolved.real.clone();
        let is_bin_directory = real
            .file_name()
            .is_some_and(|name| PROGRAM_DIRECTORIES.iter().any(|default| name == *default));
        let is_system = is_within(&real, self.system) && !real.starts_with(self.home);
        if is_bin_directory || is_system {
            self.read.push(resolved);
        }
        // A distribution's symlinks point only to its own files.
        if is_system && !real.starts_with("/usr/local") {
            return;
        }
        if let Some(prefix) = real.parent().filter(|_| is_bin_directory && !is_system) {
            self.add_prefix(prefix);
            self.shims.extend(
                (real.ends_with("shims") && prefix.join("versions").is_dir()).then(|| real.clone()),
            );
        }
        let is_personal = real.parent().is_some_and(|prefix| self.is_shared(prefix));
        for entry in real.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let links_elsewhere = entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && path.read_link().is_ok_and(|target| target.components().count() > 1);
            if links_elsewhere || !is_bin_directory && !is_system {
                self.add_program(&directory.join(entry.file_name()));
            } else if !is_system
                && !is_program(&path)
                && !path.is_symlink()
                && (!is_code(&path) || is_personal && path.is_dir())
            {
                self.hidden.push(path);
            }
        }
    }

    fn add_program(&mut self, program: &Path) {
        let Some(resolved) =
            self.resolve_if_allowed(program).filter(|resolved| is_program(&resolved.real))
        else {
            return;
        };
        let locations: Vec<_> =
            resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]).cloned().collect();
        self.read.push(resolved);
        let (system, home) = (self.system, self.home);
        for location in locations
            .iter()
            .filter(|location| !is_within(location, system) || location.starts_with(home))
        {
            let packages =
                location.ancestors().filter(|above| above.ends_with("node_modules")).last();
            match (packages, location.parent()) {
                (Some(packages), _) => self.add_parts(packages, "."),
                (_, Some(directory)) if directory.ends_with("bin") => self.add_directory(directory),
                _ => {}
            }
        }
    }

    fn add_prefix(&mut self, prefix: &Path) {
        if self.is_shared(prefix) {
            return self.add_parts(prefix, IN_SHARED_PREFIX);
        }
        for (_, parts) in IN_PREFIX.iter().filter(|(marker, _)| prefix.join(marker).exists()) {
            self.add_parts(prefix, parts);
        }
        self.add_directory(&prefix.join("bin"));
        let versions = prefix.join("versions").read_dir().into_iter().flatten().flatten();
        let settings =
            versions.flat_map(|version| PER_VERSION_SETTINGS.map(|name| version.path().join(name)));
        self.hidden.extend(settings.filter_map(|file| file.canonicalize().ok()));
    }

    fn is_shared(&self, prefix: &Path) -> bool {
        self.home.starts_with(prefix) || prefix == self.home.join(".local")
    }

    fn add_parts(&mut self, prefix: &Path, parts: &str) {
        let real = ResolvedPath::to(prefix).real;
        let resolved_paths =
            parts.split(' ').filter_map(|part| self.resolve_if_allowed(&prefix.join(part)));
        let inside: Vec<_> =
            resolved_paths.filter(|resolved| resolved.real.starts_with(&real)).collect();
        self.read.extend(inside);
    }

    fn resolve_if_allowed(&self, path: &Path) -> Option<ResolvedPath> {
        let is_given = |resolved: &ResolvedPath| {
            !resolved.touches(self.writable) && !self.home.starts_with(&resolved.real)
        };
        path.exists().then(|| ResolvedPath::to(path)).filter(is_given)
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn is_code(path: &Path) -> bool {
    let name = path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().to_lowercase();
    let has_extension = path
        .extension()
        .is_some_and(|extension| CODE_EXTENSIONS.iter().any(|code| extension == *code));
    !name.starts_with('.') && (has_extension || name.starts_with("activate") || path.is_dir())
}
