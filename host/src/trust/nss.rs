//! An NSS database for Chromium and its kin, which add what it trusts to their built-in roots.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rusqlite::{Connection, MAIN_DB};

use super::der::Names;

pub const FILE: &str = "cert9.db";

/// A certificate, and the trust in it as an authority for servers alone. A column is `a` and the
/// number of a PKCS #11 attribute. NSS adds the other columns, and its other files, by itself.
const TABLE: &str = "CREATE TABLE nssPublic (id PRIMARY KEY, a0, a1, a2, a3, a11, a80, a81, a82,
    a101, ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4)";
const OBJECTS: &str = "INSERT INTO nssPublic VALUES
    (1, x'00000001', x'01', x'00', CAST('outbound' AS BLOB), :certificate, x'00000000', :issuer,
     :serial, :subject, NULL, NULL, NULL, NULL, NULL, NULL),
    (2, x'ce534353', x'01', x'00', NULL, NULL, NULL, :issuer,
     :serial, NULL, x'ce534352', x'ce534353', x'ce534353', x'ce534353', x'00', :sha1)";

/// The directories in which a browser will look. A mount needs a place, so if there is none, this
/// makes an empty one.
pub fn directories() -> Vec<PathBuf> {
    let Some(home) = std::env::home_dir().filter(|home| home.is_absolute()) else {
        return Vec::new();
    };
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data = data.filter(|data| data.is_absolute()).unwrap_or_else(|| home.join(".local/share"));
    // Every version prefers the old place, so making it would take the user from a database in
    // the new one.
    let (old, new) = (home.join(super::NSS_IN_HOME), data.join("pki/nssdb"));
    // Under sudo the home may be another user's, whose browser could not use what root made.
    let is_own = home.metadata().is_ok_and(|home| home.uid() == nix::unistd::geteuid().as_raw());
    if is_own && !new.exists() {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(&old);
    }
    let real = [old, new].into_iter().filter_map(|path| path.canonicalize().ok());
    // An earlier command may have left a link that leads anywhere.
    real.filter(|real| real.is_dir() && real.ends_with("nssdb")).collect()
}

pub fn database(certificate: &[u8]) -> Result<Vec<u8>> {
    let names = Names::of(certificate).context("the certificate is malformed")?;
    let mut database = Connection::open_in_memory()?;
    database.execute(TABLE, [])?;
    database.execute(
        OBJECTS,
        rusqlite::named_params! {
            ":certificate": certificate,
            ":issuer": names.issuer,
            ":serial": names.serial,
            ":subject": names.subject,
            ":sha1": digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate).as_ref(),
        },
    )?;
    Ok(database.serialize(MAIN_DB)?.to_vec())
}
