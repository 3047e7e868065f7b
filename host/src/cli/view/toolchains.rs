//! The parts of the user's own toolchains that make the programs on the `PATH` work.
//!
//! Only what is listed here is given, so the tokens and settings that lie beside those parts are not.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::route::Route;
use crate::cli::variables;
use crate::files::is_within;

const PROGRAM_DIRECTORIES: [&str; 3] = ["bin", "sbin", "shims"];
/// Of the home itself and of `~/.local`, whose `share` is every application's data.
const IN_SHARED_PREFIX: &str = "lib lib64 libexec include";
/// What is given from beside a directory of programs, if the first name is there too.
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
/// What a program keeps elsewhere: its name, the variable for that place, the usual place, and the parts.
const ELSEWHERE: [(&str, &str, &str, &str); 4] = [
    ("rustup", "RUSTUP_HOME", ".rustup", "toolchains settings.toml"),
    ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", "global .tools"),
    ("asdf", "", "", ".tool-versions"),
];
/// These name a prefix whose `bin` need not be on the `PATH`.
const PREFIX_VARIABLES: [&str; 2] = ["GOROOT", "JAVA_HOME"];
/// In each version that a version manager has installed.
const SETTINGS_OF_A_VERSION: [&str; 4] = [".condarc", ".npmrc", "etc/npmrc", "pip.conf"];
/// Of files that programs load from beside themselves.
const CODE_EXTENSIONS: [&str; 10] =
    ["bash", "cjs", "csh", "fish", "jar", "js", "mjs", "py", "sh", "so"];

pub struct Toolchains<'a> {
    pub read: Vec<Route>,
    pub hidden: Vec<PathBuf>,
    /// pyenv and rbenv rewrite these after each install, and fail it if they cannot.
    pub shims: Vec<PathBuf>,
    visited: BTreeSet<PathBuf>,
    home: &'a Path,
    /// What the command has anyway.
    system: &'a [PathBuf],
    /// A link in these may be an earlier command's, and is not followed.
    writable: &'a [PathBuf],
}

impl<'a> Toolchains<'a> {
    /// Also for `programs`, which need not be on the `PATH`.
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
        for (program, variable, usual, parts) in ELSEWHERE {
            if path.iter().any(|directory| directory.join(program).exists()) {
                let place =
                    Some(variable).filter(|name| !name.is_empty()).and_then(variables::value);
                all.add_parts(&place.map_or_else(|| home.join(usual), PathBuf::from), parts);
            }
        }
        programs.iter().for_each(|program| all.add_program(program));
        all.hidden.retain(|hidden| !all.read.iter().any(|route| route.real.starts_with(hidden)));
        all.shims.retain(|shims| !all.hidden.iter().any(|hidden| hidden.starts_with(shims)));
        all
    }

    fn add_directory(&mut self, directory: &Path) {
        let Some(route) =
            self.route_to(directory).filter(|route| self.visited.insert(route.real.clone()))
        else {
            return;
        };
        let real = route.real.clone();
        let is_whole = real
            .file_name()
            .is_some_and(|name| PROGRAM_DIRECTORIES.iter().any(|usual| name == *usual));
        let is_systems = is_within(&real, self.system) && !real.starts_with(self.home);
        if is_whole || is_systems {
            self.read.push(route);
        }
        // Distributions link only among their own files.
        if is_systems && !real.starts_with("/usr/local") {
            return;
        }
        if let Some(prefix) = real.parent().filter(|_| is_whole && !is_systems) {
            self.add_prefix(prefix);
            self.shims.extend(
                (real.ends_with("shims") && prefix.join("versions").is_dir()).then(|| real.clone()),
            );
        }
        let is_personal = real.parent().is_some_and(|prefix| self.is_shared(prefix));
        for entry in real.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let leads_out = entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && path.read_link().is_ok_and(|target| target.components().count() > 1);
            if leads_out || !is_whole && !is_systems {
                self.add_program(&directory.join(entry.file_name()));
            } else if !is_systems
                && !is_program(&path)
                && !path.is_symlink()
                && (!is_code(&path) || is_personal && path.is_dir())
            {
                self.hidden.push(path);
            }
        }
    }

    fn add_program(&mut self, program: &Path) {
        let Some(route) = self.route_to(program).filter(|route| is_program(&route.real)) else {
            return;
        };
        let places: Vec<_> =
            route.links.iter().map(|(link, _)| link).chain([&route.real]).cloned().collect();
        self.read.push(route);
        let (system, home) = (self.system, self.home);
        for place in
            places.iter().filter(|place| !is_within(place, system) || place.starts_with(home))
        {
            let packages = place.ancestors().filter(|above| above.ends_with("node_modules")).last();
            match (packages, place.parent()) {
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
        for (_, parts) in IN_PREFIX.iter().filter(|(sign, _)| prefix.join(sign).exists()) {
            self.add_parts(prefix, parts);
        }
        self.add_directory(&prefix.join("bin"));
        let versions = prefix.join("versions").read_dir().into_iter().flatten().flatten();
        let settings = versions
            .flat_map(|version| SETTINGS_OF_A_VERSION.map(|name| version.path().join(name)));
        self.hidden.extend(settings.filter_map(|file| file.canonicalize().ok()));
    }

    fn is_shared(&self, prefix: &Path) -> bool {
        self.home.starts_with(prefix) || prefix == self.home.join(".local")
    }

    fn add_parts(&mut self, prefix: &Path, parts: &str) {
        let real = Route::to(prefix).real;
        let routes = parts.split(' ').filter_map(|part| self.route_to(&prefix.join(part)));
        let inside: Vec<_> = routes.filter(|route| route.real.starts_with(&real)).collect();
        self.read.extend(inside);
    }

    fn route_to(&self, path: &Path) -> Option<Route> {
        let is_given =
            |route: &Route| !route.passes(self.writable) && !self.home.starts_with(&route.real);
        path.exists().then(|| Route::to(path)).filter(is_given)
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
