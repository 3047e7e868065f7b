//! What the user has said about files, in flags and in `[files]`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use outbound_policy::Place;

use super::route::Route;
use crate::cli::config::ConfigFile;
use crate::files::is_within;

#[derive(clap::Args)]
#[group(skip)]
pub struct FileFlags {
    /// Also let the command read this file or directory; inside the project, make it read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,

    /// Also let the command write this file or directory, or a protected one of the project
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,

    /// Also hide this file, directory or socket from the command
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,

    /// Give the command this file, directory or socket as it is, neither hidden nor protected
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,

    /// Let the command read and write all that you can, your home and its credentials included
    #[arg(long)]
    danger_all_files: bool,
}

#[derive(Clone, Default)]
pub struct Access {
    pub has_all_files: bool,
    pub read: Vec<Route>,
    pub write: Vec<Route>,
    pub hide: Vec<Route>,
    pub expose: Vec<Route>,
}

impl Access {
    /// `projects` are writable already.
    pub fn new(flags: &FileFlags, file: &ConfigFile, projects: &[PathBuf]) -> Result<Self> {
        // A path that is not there is most likely a typo. But one in the project can be made.
        let existing = |flag: &str, paths: &[PathBuf]| {
            let route = |path: &PathBuf| match (Route::to(path), path.metadata()) {
                (route, Err(_)) if flag == "--write" && is_within(&route.real, projects) => {
                    Ok(route)
                }
                (_, Err(error)) => {
                    Err(anyhow!("{flag}: {}: {error}; name something that exists", path.display()))
                }
                (route, Ok(_)) => Ok(route),
            };
            paths.iter().map(route).collect::<Result<Vec<_>>>()
        };
        let mut access = Self {
            has_all_files: flags.danger_all_files,
            read: existing("--read", &flags.read)?,
            write: existing("--write", &flags.write)?,
            hide: existing("--hide", &flags.hide)?,
            expose: existing("--expose", &flags.expose)?,
        };
        let files = &file.config.files;
        let matches = |key, globs: &[String]| {
            let place = Place::at("files").key(key);
            let each = globs.iter().enumerate().map(|(index, glob)| {
                expand(glob).map_err(|why| file.explain(&place.index(index).invalid(why)))
            });
            each.collect::<Result<Vec<_>>>().map(|all| all.concat())
        };
        let [read, write, hide] = [
            matches("read", &files.read)?,
            matches("write", &files.write)?,
            matches("hide", &files.hide)?,
        ];
        // An earlier command may have made a link that a glob matches, to anything at all.
        let writable = access.write.iter().chain(write.iter().map(|(route, _)| route));
        let writable: Vec<_> =
            writable.map(|route| route.real.clone()).chain(projects.iter().cloned()).collect();
        let is_trusted =
            |(route, is_literal): &(Route, bool)| *is_literal || !route.has_link_in(&writable);
        access.read.extend(read.into_iter().filter(is_trusted).map(|(route, _)| route));
        access.write.extend(write.into_iter().filter(is_trusted).map(|(route, _)| route));
        access.hide.extend(hide.into_iter().map(|(route, _)| route));

        let is_root = |route: &Route| route.real == Path::new("/");
        ensure!(
            !access.hide.iter().any(is_root),
            "the root directory cannot be hidden; name what is inside it"
        );
        if !access.has_all_files
            && [&access.read, &access.write, &access.expose].into_iter().flatten().any(is_root)
        {
            bail!(
                "the root directory cannot be given to the command; name what is inside it, or use --danger-all-files"
            );
        }
        Ok(access)
    }

    pub fn is_exposed(&self, real: &Path) -> bool {
        self.expose.iter().any(|exposed| exposed.real == real)
    }
}

/// With each, whether the glob is simply that path, which then need not exist.
fn expand(glob: &str) -> Result<Vec<(Route, bool)>, String> {
    let invalid = |error: glob::PatternError| format!("this is not a glob: {}", error.msg);
    let literal = ["[[]", "[]]", "[*]", "[?]"]
        .iter()
        .fold(glob.to_owned(), |text, escape| text.replace(escape, &escape[1..2]));
    if glob::Pattern::escape(&literal) == glob {
        return Ok(vec![(Route::to(literal), true)]);
    }
    // The library takes a final `**` for the directories alone.
    let found = glob::glob(glob.strip_suffix("/**").unwrap_or(glob)).map_err(invalid)?;
    Ok(found.flatten().map(|path| (Route::to(path), false)).collect())
}
