//! An NSS database for Chromium-based browsers, which add its certificates to their built-in roots.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rusqlite::{Connection, MAIN_DB};
use x509_parser::asn1_rs::{Integer, ToDer};

pub const FILE: &str = "cert9.db";

/// The database holds two objects: the certificate, and a record that trusts it as a CA for servers
/// only. Each column is named `a` plus the number of a PKCS #11 attribute. NSS adds the other
/// columns and files itself.
const TABLE: &str = "CREATE TABLE nssPublic (id PRIMARY KEY, a0, a1, a2, a3, a11, a80, a81, a82,
    a101, ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4)";
const OBJECTS: &str = "INSERT INTO nssPublic VALUES
    (1, x'00000001', x'01', x'00', CAST('outbound' AS BLOB), :certificate, x'00000000', :issuer,
     :serial, :subject, NULL, NULL, NULL, NULL, NULL, NULL),
    (2, x'ce534353', x'01', x'00', NULL, NULL, NULL, :issuer,
     :serial, NULL, x'ce534352', x'ce534353', x'ce534353', x'ce534353', x'00', :sha1)";

/// The directories where a browser looks for its database. If there is none, this creates an empty
/// one to serve as a mount point.
pub fn directories() -> Vec<PathBuf> {
    let Some(home) = std::env::home_dir().filter(|home| home.is_absolute()) else {
        return Vec::new();
    };
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data = data.filter(|data| data.is_absolute()).unwrap_or_else(|| home.join(".local/share"));
    // Every version prefers the old location, so creating it would hide the user's database in the
    // new location.
    let (old, new) = (home.join(super::NSS_IN_HOME), data.join("pki/nssdb"));
    // Under sudo, the home may belong to another user, whose browser could not use a directory that
    // root created.
    let is_own =
        home.metadata().is_ok_and(|home| home.uid() == rustix::process::geteuid().as_raw());
    if is_own && !new.exists() {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(&old);
    }
    let real = [old, new].into_iter().filter_map(|path| path.canonicalize().ok());
    // Check the real path, because an earlier command may have left a symlink to anywhere.
    real.filter(|real| real.is_dir() && real.ends_with("nssdb")).collect()
}

pub fn database(certificate: &[u8]) -> Result<Vec<u8>> {
    let (_, parsed) =
        x509_parser::parse_x509_certificate(certificate).context("the certificate is malformed")?;
    // NSS looks a certificate up by the DER of these fields, including the tag and the length.
    let serial = Integer::new(parsed.raw_serial()).to_der_vec()?;
    let (issuer, subject) = (parsed.issuer().as_raw(), parsed.subject().as_raw());
    let mut database = Connection::open_in_memory()?;
    database.execute(TABLE, [])?;
    database.execute(
        OBJECTS,
        rusqlite::named_params! {
            ":certificate": certificate,
            ":issuer": issuer,
            ":serial": serial,
            ":subject": subject,
            ":sha1": digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate).as_ref(),
        },
    )?;
    Ok(database.serialize(MAIN_DB)?.to_vec())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};

    use super::*;

    #[test]
    fn lookup_fields_are_stored_with_their_tag_and_length() {
        let mut params = CertificateParams::default();
        params.serial_number = Some(vec![0x80, 1].into());
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, database(certificate.der()).unwrap()).unwrap();
        let stored = Connection::open(&file).unwrap();
        let column = |name: &str| -> Vec<u8> {
            let query = format!("SELECT {name} FROM nssPublic WHERE id = 1");
            stored.query_row(&query, [], |row| row.get(0)).unwrap()
        };
        let (issuer, serial, subject) = (column("a81"), column("a82"), column("a101"));
        assert_eq!(serial, [0x02, 3, 0, 0x80, 1]);
        assert_eq!(issuer[..2], [0x30, issuer.len() as u8 - 2]);
        assert_eq!(issuer, subject);
        assert!(database(&certificate.der()[..100]).is_err());
    }
}
