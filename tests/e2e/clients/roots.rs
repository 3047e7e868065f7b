//! Every way of giving a client the container's CA keeps the public roots.

use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};

use super::{CHROMIUM, PYTHON, lab, run, site, write_certificate};
use crate::lab::{Lab, skip_without};

const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Makes a lab with the machine's root certificates in `machine.pem`.
fn lab_with_roots() -> Lab {
    let (lab, roots) = (lab(), std::fs::read_to_string(SYSTEM_BUNDLE).unwrap());
    assert!(roots.matches("BEGIN CERT").count() > 50);
    lab.write("machine.pem", roots);
    lab
}

#[test]
fn every_bundle_holds_the_ca_and_the_machines_roots() {
    let bundles = "$CURL_CA_BUNDLE $GIT_SSL_CAINFO $npm_config_cafile $PIP_CERT $SSL_CERT_FILE \
        $CARGO_HTTP_CAINFO $REQUESTS_CA_BUNDLE $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";
    let script = format!(
        "set -u; for bundle in {SYSTEM_BUNDLE} {bundles}; do cat $OUTBOUND_CA_FILE machine.pem | cmp - $bundle; done"
    );
    run(&lab_with_roots(), &script);
}

#[test]
fn python_keeps_the_public_roots() {
    if !skip_without(&[PYTHON]) {
        run(&lab_with_roots(), "python3.13 roots.py").prints(&["0 missing"; 2]);
    }
}

#[test]
fn python_trusts_the_ca_through_certifi_and_keeps_its_own_startup_code() {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    lab.write("own/sitecustomize.py", "print('own')");
    lab.write(
        "explicit.py",
        "import certifi, ssl, sys, urllib.request
for roots in {'cafile': certifi.where()}, {'cadata': certifi.contents()}:
    print(urllib.request.urlopen('https://a.test/hello', context=ssl.create_default_context(**roots)).read().decode())
print(sys.path[1].endswith('/own'))",
    );
    run(lab.export("PYTHONPATH", "own"), "python3.13 explicit.py")
        .prints(&["own", "hello", "hello", "True"]);
}

#[test]
fn go_keeps_the_public_roots() {
    if !skip_without(&["go"]) {
        // Go would otherwise find the roots in the system's certificate directory.
        run(&lab_with_roots(), "SSL_CERT_DIR=/nowhere go run roots.go").prints(&["0 missing"]);
    }
}

#[test]
fn java_keeps_the_public_roots() {
    if !skip_without(&["javac"]) {
        run(&lab_with_roots(), "java -XX:-UsePerfData Roots.java").prints(&["0 missing"]);
    }
}

/// For clients that cannot list their roots. Writes a certificate for `localhost` that names
/// `issuer` but has a wrong signature. Only a client that trusts the issuer checks the signature.
fn lab_with_forged_certificate(issuer: &str) -> Lab {
    let (lab, mut params) = (lab(), CertificateParams::default());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CountryName, "US");
    params.distinguished_name.push(DnType::OrganizationName, "Internet Security Research Group");
    params.distinguished_name.push(DnType::CommonName, issuer);
    write_certificate(&lab, "localhost", &Issuer::new(params, KeyPair::generate().unwrap()));
    lab
}

const PUBLIC: &str = "ISRG Root X2";
const UNKNOWN: &str = "No such root";

#[test]
fn node_keeps_the_public_roots() {
    if skip_without(&["node"]) {
        return;
    }
    for (issuer, error) in
        [(PUBLIC, "CERT_SIGNATURE_FAILURE"), (UNKNOWN, "UNABLE_TO_VERIFY_LEAF_SIGNATURE")]
    {
        let fetch =
            r#"node -e 'fetch("https://localhost:8443/").catch((e) => console.log(e.cause.code))'"#;
        run(&lab_with_forged_certificate(issuer), &format!("node with_server.mjs {fetch}"))
            .prints(&[error]);
    }
}

#[test]
fn chromium_keeps_the_public_roots() {
    if skip_without(&["chromium", "node"]) {
        return;
    }
    for (issuer, is_found) in [(PUBLIC, true), (UNKNOWN, false)] {
        let lab = lab_with_forged_certificate(issuer);
        let load = format!("{CHROMIUM} --log-net-log=log --dump-dom https://localhost:8443/");
        run(&lab, &format!("node with_server.mjs {load}"));
        let log = lab.read("log");
        assert_eq!(log.contains("VerifySignedData failed"), is_found, "{issuer}");
        assert_eq!(log.contains("No matching issuer found"), !is_found, "{issuer}");
    }
}
