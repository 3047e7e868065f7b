//! Makes the command trust its container's CA, besides all that it trusted before.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::sandbox::{Cover, View};

const CA_FILE: &str = "ca.pem";
const BUNDLE_FILE: &str = "ca-bundle.pem";

/// Where the distributions keep their roots.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// For the tools that bring their own roots, or that the user may have pointed elsewhere. Each
/// replaces the tool's whole list.
const BUNDLE_VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
/// These add to the tool's list.
const CA_VARIABLES: [&str; 2] = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];

pub struct Trust {
    ca: String,
    bundle: String,
    stage: PathBuf,
    /// The system's bundles, which `bundle` takes the place of.
    replaced: Vec<PathBuf>,
}

impl Trust {
    pub fn new(ca: &str, stage: &Path) -> Self {
        let mut replaced: Vec<_> =
            SYSTEM_BUNDLES.iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
        replaced.sort();
        replaced.dedup();
        let roots = replaced.first().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        // First, for the tools that stop at a certificate that they cannot parse.
        let bundle = format!("{ca}{}", String::from_utf8_lossy(&roots));
        Self { ca: ca.to_owned(), bundle, stage: stage.to_owned(), replaced }
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        // The system's path can be read even by a command that changes its user.
        let bundle = self.replaced.first().cloned().unwrap_or_else(|| self.stage.join(BUNDLE_FILE));
        let ca = self.stage.join(CA_FILE);
        // The bundle is slower to load, so it serves for these only where the user can change.
        let extra = if nix::unistd::geteuid().is_root() { bundle.clone() } else { ca.clone() };
        BUNDLE_VARIABLES
            .map(|name| (name, bundle.clone().into()))
            .into_iter()
            .chain(CA_VARIABLES.map(|name| (name, extra.clone().into())))
            .chain([("OUTBOUND_CA_FILE", ca.into())])
    }

    pub fn add_to(self, view: &mut View) {
        view.files.extend([(CA_FILE.to_owned(), self.ca), (BUNDLE_FILE.to_owned(), self.bundle)]);
        view.covers.extend(
            self.replaced
                .into_iter()
                .map(|path| (path.into(), Cover::Staged(BUNDLE_FILE.to_owned()))),
        );
    }
}
