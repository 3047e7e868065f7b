//! `outbound doctor`.

use serde_json::Value;

use super::machine::engines;
use crate::lab::{Lab, Output, skip_without};

/// Hides the machine's engines, and leaves curl as the only client.
const ONLY_CURL: &str = "mkdir -p bin; ln -sf $(which curl outbound) bin; export PATH=$PWD/bin";

fn finding(output: &Output, check: &str) -> String {
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let found =
        report["checks"].as_array().unwrap().iter().find(|found| found["check"] == check).unwrap();
    format!("{}: {}", found["status"].as_str().unwrap(), found["detail"].as_str().unwrap())
}

#[test]
fn a_working_machine_passes_and_the_gaps_in_coverage_are_listed() {
    let lab = Lab::new();
    let _socket = std::os::unix::net::UnixListener::bind(lab.path("unknown.sock")).unwrap();
    let output = lab.shell(&format!("{ONLY_CURL}; outbound doctor"));
    assert!(output.status.success(), "{output:#?}");
    for text in [
        "ok      kernel",
        "ok      namespaces",
        "ok      files",
        "absent  docker",
        "ok      roots",
        "is trusted by curl",
        "Not covered here:",
        "does not hide",
    ] {
        assert!(output.stdout.contains(text), "{text}: {output:#?}");
    }
}

#[test]
fn each_failed_check_prints_a_fix() {
    if skip_without(&["unshare", "docker"]) {
        return;
    }
    let lab = Lab::new();
    let docker = "docker=$(which docker) unshare=$(which unshare) sh=$(which sh)";
    for (fault, check, message) in [
        (
            "$unshare -Ur $sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; XDG_CACHE_HOME=$PWD exec \"$@\"' sh",
            "namespaces",
            "sysctl -w user.max_user_namespaces=",
        ),
        ("SSL_CERT_FILE=/dev/null SSL_CERT_DIR=$PWD/bin", "roots", "install `ca-certificates`"),
        (
            "echo cacert=$PWD/origins.pem >~/.curlrc;",
            "trust",
            "curl does not trust a container's CA",
        ),
        (
            "/bin/ln -s $docker bin; DOCKER_HOST=unix://$PWD/absent.sock",
            "docker",
            "systemctl start docker",
        ),
        ("DOCKER_HOST=tcp://localhost:1", "docker", "use an engine on this machine"),
    ] {
        let output = lab.shell(&format!("{docker}; {ONLY_CURL}; {fault} outbound doctor --json"));
        let found = finding(&output, check);
        assert!(
            found.starts_with("failed")
                && found.contains(message)
                && output.status.code() == Some(1),
            "{output:#?}"
        );
    }
}

#[test]
fn a_running_engine_is_found() {
    for machine in engines() {
        let output = machine.run(&Lab::new(), "mkdir bin; ln -s $(which outbound nsenter runc $ENGINE) bin; PATH=$PWD/bin outbound doctor --json");
        assert!(finding(&output, machine.engine).starts_with("ok"), "{output:#?}");
    }
}
