//! Mounts this executable into a container, with the shared libraries that it has loaded.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::bind;

/// Returns flags that mount the executable at `target`, and each library at its usual path.
pub(super) fn in_empty_image(target: &str) -> Result<Vec<String>> {
    let libraries = libraries();
    let search = std::env::join_paths(
        libraries.iter().filter_map(|path| path.parent()).collect::<BTreeSet<_>>(),
    )?;
    let own =
        [bind(&file()?, Path::new(target)), format!("--env=LD_LIBRARY_PATH={}", search.display())];
    libraries.iter().map(|path| Ok(bind(&path.canonicalize()?, path))).chain(own.map(Ok)).collect()
}

/// Returns flags that mount the executable and its libraries in `directory`, and the command line
/// that starts it there. This works in any image.
pub fn in_directory(directory: &str) -> Result<(Vec<String>, Vec<String>)> {
    let own = format!("{directory}/outbound");
    let (mut flags, mut words) = (vec![bind(&file()?, Path::new(&own))], Vec::new());
    for library in libraries() {
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        let target = format!("{directory}/{name}");
        flags.push(bind(&library.canonicalize()?, Path::new(&target)));
        if name.starts_with("ld-") {
            words = vec![target, "--library-path".to_owned(), directory.to_owned()];
        }
    }
    words.push(own);
    Ok((flags, words))
}

/// The executable's path. After an upgrade has replaced the file, this is the new version.
fn file() -> Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), PathBuf::from))
}

fn libraries() -> BTreeSet<PathBuf> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and the pointer that it was given below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let name = CStr::from_ptr((*info).dlpi_name).to_string_lossy().into_owned();
                (*paths.cast::<BTreeSet<PathBuf>>()).insert(name.into());
            }
        }
        0
    }
    let mut paths = BTreeSet::<PathBuf>::new();
    // SAFETY: `collect` casts the pointer back to its real type, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
    paths.retain(|path| path.is_absolute());
    paths
}
