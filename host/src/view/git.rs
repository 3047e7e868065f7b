//! Runs git to find the user's settings and tracked files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use outbound_sandbox::files::git_config::Setting;

use super::resolved_path::ResolvedPath;
use crate::variables;

/// The user's settings that are copied into the sandbox.
const COPIED_SETTINGS: [&str; 7] = [
    "author.email",
    "author.name",
    "committer.email",
    "committer.name",
    "init.defaultbranch",
    "user.email",
    "user.name",
];
const IGNORE_FILE: &str = ".gitignore-outbound";

/// The git on the `PATH`, ignoring any that a sandboxed command could have written.
pub struct Git(Option<PathBuf>);

impl Git {
    pub fn outside(writable: &[PathBuf]) -> Self {
        let mut found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|directory| directory.join("git"))
            .collect::<Vec<_>>()
            .into_iter();
        Self(found.find(|git| {
            git.is_absolute() && git.is_file() && !ResolvedPath::to(git).touches(writable)
        }))
    }

    /// The system and global settings that apply in `directory`, including conditional includes.
    pub fn users_settings(&self, directory: &Path) -> Vec<Setting> {
        let listed =
            self.output(directory, &["config", "--list", "--null", "--show-scope"].map(OsStr::new));
        let listed = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
        let fields: Vec<_> = listed.split('\0').collect();
        let users = fields.chunks_exact(2).filter(|pair| ["system", "global"].contains(&pair[0]));
        users
            .filter_map(|pair| pair[1].split_once('\n'))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// The file's content in git's index, if it is tracked.
    pub fn tracked_content(&self, file: &Path) -> Option<Vec<u8>> {
        let mut name = OsStr::new(":./").to_owned();
        name.push(file.file_name()?);
        let arguments =
            ["-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "cat-file", "blob"]
                .map(OsStr::new);
        self.output(file.parent()?, &[&arguments[..], &[&name]].concat())
    }

    /// The first file of the project that git tracks at or below one of `paths`.
    pub fn tracked(&self, project: &Path, paths: &[&Path]) -> Option<PathBuf> {
        let list = ["--literal-pathspecs", "-c", "core.fsmonitor=false", "ls-files", "-z", "--"];
        let inside = paths.iter().filter(|path| path.starts_with(project));
        let inside: Vec<_> = inside.map(|path| path.as_os_str()).collect();
        inside.first()?;
        let listed = self.output(project, &[&list.map(OsStr::new), &inside[..]].concat())?;
        let first = listed.split(|&byte| byte == 0).find(|name| !name.is_empty())?;
        Some(project.join(OsStr::from_bytes(first)))
    }

    /// Returns the object directory of the repository that contains `path`. Also returns the object
    /// ID and path of every stored version of the files at or below `path`.
    pub fn versions(&self, path: &Path) -> Option<(PathBuf, Vec<(String, PathBuf)>)> {
        let root = path.ancestors().skip(1).find(|above| above.join(".git").exists())?;
        let list = "--literal-pathspecs -c core.fsmonitor=false -c protocol.allow=never rev-list --all --reflog \
            --indexed-objects --full-history --objects --filter=object:type=blob --missing=allow-any --";
        let arguments: Vec<_> = list.split(' ').map(OsStr::new).chain([path.as_os_str()]).collect();
        let listed = self.output(root, &arguments)?;
        let version = |line: &[u8]| {
            let (id, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            let file = root.join(OsStr::from_bytes(&name[1..]));
            file.starts_with(path).then(|| (String::from_utf8_lossy(id).into_owned(), file))
        };
        let objects = self.output(root, &["rev-parse", "--git-path", "objects"].map(OsStr::new))?;
        Some((
            ResolvedPath::to(root.join(OsStr::from_bytes(objects.trim_ascii_end()))).real,
            listed.split(|&byte| byte == b'\n').filter_map(version).collect(),
        ))
    }

    fn output(&self, directory: &Path, arguments: &[&OsStr]) -> Option<Vec<u8>> {
        let mut git = Command::new(self.0.as_ref()?);
        let output =
            git.args(arguments).current_dir(directory).stdin(Stdio::null()).output().ok()?;
        output.status.success().then_some(output.stdout)
    }
}

/// The git configuration and ignore file for the command's home, as paths and contents. Git must
/// ignore the files that it ignores outside the sandbox, and also the `hidden` files, which it
/// would otherwise commit as empty.
pub fn home_files(settings: &[Setting], home: &Path, hidden: &[&Path]) -> [(PathBuf, String); 2] {
    let line = |(key, value): &Setting| {
        let (section, name) = key.split_once('.').filter(|_| COPIED_SETTINGS.contains(&&**key))?;
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Some(format!("[{section}]\n\t{name} = \"{value}\"\n"))
    };
    let config = settings.iter().filter_map(line).collect::<String>()
        + &format!("[core]\n\texcludesFile = ~/{IGNORE_FILE}\n");

    let named = settings.iter().rfind(|(key, _)| key == "core.excludesfile");
    let usual = || {
        variables::value("XDG_CONFIG_HOME")
            .map_or_else(|| home.join(".config"), PathBuf::from)
            .join("git/ignore")
    };
    let users = named.map_or_else(usual, |(_, file)| home.join(file.trim_start_matches("~/")));
    let pattern = |file: &&Path| {
        let root =
            file.ancestors().skip(1).find(|above| above.join(".git").exists()).or(file.parent())?;
        let escape = |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string() };
        Some(format!(
            "/{}\n",
            file.strip_prefix(root).ok()?.to_str()?.chars().map(escape).collect::<String>()
        ))
    };
    let ignored = fs::read_to_string(users).unwrap_or_default()
        + "\n"
        + &hidden.iter().filter_map(pattern).collect::<String>();
    [(home.join(".gitconfig"), config), (home.join(IGNORE_FILE), ignored)]
}
