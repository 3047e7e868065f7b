//! Keeps the command from moving a directory aside to plant another configuration in its place.
//!
//! The kernel refuses to rename or remove an entry that has a mount on it, through whichever view
//! of its file system. So the pins are mounted on a second view, which is then sealed off. In the
//! view that the command uses nothing changes, and renames and hard links across these directories
//! keep working, as they would not across a mount.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use super::mounts::{bind, make_read_only, new_tmpfs, open_path, path_of};

/// `stage` is a writable directory of the sandbox's own.
pub(super) fn pin(paths: &[OsString], stage: &Path) -> io::Result<()> {
    let mut paths: Vec<&Path> = paths.iter().map(Path::new).collect();
    // Deepest first, as a pin covers what is beneath it.
    paths.sort_by(|a, b| b.cmp(a));
    paths.dedup();
    let is_above_all = |directory: &&Path| paths.iter().all(|path| path.starts_with(directory));
    let Some(top) = paths.last().and_then(|path| path.ancestors().skip(1).find(is_above_all))
    else {
        return Ok(());
    };
    let sealed = stage.join("pins");
    let (view, directory, file) =
        (sealed.join("view"), sealed.join("directory"), sealed.join("file"));
    fs::create_dir_all(&view)?;
    fs::create_dir(&directory)?;
    fs::write(&file, "")?;
    bind(top, &view)?;
    for path in paths.iter().filter_map(|path| path.strip_prefix(top).ok()) {
        let entry = view.join(path);
        bind(
            if fs::symlink_metadata(&entry)?.is_dir() { &directory } else { &file },
            &path_of(&open_path(&entry)?),
        )?;
    }
    new_tmpfs(&sealed)?;
    make_read_only(&sealed)
}
