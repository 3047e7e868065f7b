//! A trust store for Java. Each JDK has its own roots, and the command may download another JDK, so
//! the store is set through the one variable that every JVM reads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};

pub const VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// Where distributions keep the store that their JDKs share.
pub const SYSTEM_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];

/// The default password of every JDK's store, which scripts rely on.
const PASSWORD: &str = "changeit";

/// Appends the options for `store` to the user's own, because the last value of an option wins.
pub fn options(own: Option<&OsStr>, store: &Path) -> OsString {
    let mut options = own.unwrap_or_default().to_owned();
    // Set these only to override the user's values. Otherwise they would also apply to a store that
    // is named on a command line.
    for (name, value) in [("Type", "JKS"), ("Password", PASSWORD), ("Provider", "SUN")] {
        let option = format!("-Djavax.net.ssl.trustStore{name}=");
        if memchr::memmem::find(options.as_bytes(), option.as_bytes()).is_some() {
            options.push(format!(" {option}{value}"));
        }
    }
    if !options.is_empty() {
        options.push(" ");
    }
    options.push("-Djavax.net.ssl.trustStore=");
    options.push(quoted(store.as_os_str()));
    options
}

/// A JVM splits options at white space. It handles quotes as a shell does, but not backslashes.
fn quoted(word: &OsStr) -> OsString {
    let bytes = word.as_bytes();
    if !bytes.iter().any(|byte| byte.is_ascii_whitespace() || b"'\"".contains(byte)) {
        return word.to_owned();
    }
    let parts: Vec<_> = bytes.split(|&byte| byte == b'\'').collect();
    OsStr::from_bytes(&[b"'", &*parts.join(&br#"'"'"'"#[..]), b"'"].concat()).to_owned()
}

/// Builds a store in the JKS format, which every Java version reads without a password.
pub fn store(certificates: &[Vec<u8>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const CREATED: u64 = 0;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(CREATED.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    let mut checksum = digest::Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    PASSWORD.encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_the_users_own_and_quote_the_path() {
        for (own, path, expected) in [
            (None, "/a", "-Djavax.net.ssl.trustStore=/a"),
            (Some("-Xmx1g"), "/a b", "-Xmx1g -Djavax.net.ssl.trustStore='/a b'"),
            (Some(""), "/o'b", r#"-Djavax.net.ssl.trustStore='/o'"'"'b'"#),
        ] {
            assert_eq!(options(own.map(OsStr::new), Path::new(path)), expected);
        }
    }
}
