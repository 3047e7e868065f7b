//! Trust for an image that cannot be changed: a directory to mount, and variables that point into
//! it.
//!
//! The image's own bundle is left alone, because installing `ca-certificates` fails if the bundle
//! is a mount point.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use super::{BUNDLE_FILE, BUNDLE_VARIABLES, CA_FILE, CA_VARIABLES, JAVA_FILE, bundle, der, java};

/// Where the directory is mounted in the workload.
pub const MOUNTED_AT: &str = "/etc/outbound";
pub const JAVA_VARIABLE: &str = java::VARIABLE;
/// Configuration files for tools that use GnuTLS, which reads no variable. Each entry is the tool's
/// variable, the file's name, and the text before and after the bundle's path.
const SETTINGS: [(&str, &str, [&str; 2]); 2] = [
    ("APT_CONFIG", "apt.conf", ["Acquire::https::CaInfo \"", "\";"]),
    ("SYSTEM_WGETRC", "wgetrc", ["ca_certificate = ", ""]),
];

/// Adds the variables to `environment`, keeping its existing Java options.
pub fn export(environment: &mut BTreeMap<OsString, OsString>) {
    let path = |name| Path::new(MOUNTED_AT).join(name);
    let java_options = java::options(
        environment.get(OsStr::new(JAVA_VARIABLE)).map(OsString::as_os_str),
        &path(JAVA_FILE),
    );
    let files = BUNDLE_VARIABLES
        .map(|name| (name, BUNDLE_FILE))
        .into_iter()
        .chain(CA_VARIABLES.into_iter().chain(["OUTBOUND_CA_FILE"]).map(|name| (name, CA_FILE)))
        .chain(SETTINGS.map(|(name, file, _)| (name, file)));
    environment.extend(files.map(|(name, file)| (name.into(), path(file).into())));
    environment.insert(JAVA_VARIABLE.into(), java_options);
}

/// Fills `directory` with world-readable files. The file `env` lists `environment`, one variable
/// per line.
pub fn write(
    directory: &Path,
    ca: &str,
    environment: &BTreeMap<OsString, OsString>,
) -> io::Result<()> {
    let public = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    if !directory.exists() {
        fs::create_dir_all(directory).and_then(|()| public(directory, 0o755))?;
    }
    let bundle = bundle(ca);
    let lines = environment
        .iter()
        .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\n"]);
    let settings = SETTINGS.map(|(_, file, [before, after])| {
        (file, format!("{before}{MOUNTED_AT}/{BUNDLE_FILE}{after}\n").into())
    });
    let files = [
        (JAVA_FILE, java::store(&der::certificates(&bundle))),
        (BUNDLE_FILE, bundle),
        (CA_FILE, ca.into()),
        ("env", lines.collect::<Vec<_>>().concat()),
    ];
    for (name, content) in files.into_iter().chain(settings) {
        // Replace the file atomically, so that a running workload never reads part of it, and so
        // that a symlink left by a workload is never followed.
        let file = tempfile::NamedTempFile::new_in(directory)?;
        io::Write::write_all(&mut file.as_file(), &content)?;
        file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
        file.persist(directory.join(name))?;
    }
    Ok(())
}

/// The CA's file in `directory`, and the path where `update-ca-certificates` looks for it.
pub fn anchor(directory: &Path) -> (std::path::PathBuf, &'static str) {
    (directory.join(CA_FILE), "/usr/local/share/ca-certificates/outbound.crt")
}

/// The engine flag that mounts `directory`. `z` makes it readable under SELinux.
pub fn mount_flag(directory: &Path) -> String {
    format!("--volume={}:{MOUNTED_AT}:ro,z", directory.display())
}
