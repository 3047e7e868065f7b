//! `outbound doctor`.

use serde_json::Value;

use super::machine::engines;
use crate::lab::{Lab, Output, lacks};

/// Without the machine's engines, and with curl for the only client.
const ALONE: &str = "mkdir -p bin; ln -sf $(which curl outbound) bin; export PATH=$PWD/bin";

fn finding(output: &Output, check: &str) -> String {
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let found =
        report["checks"].as_array().unwrap().iter().find(|found| found["check"] == check).unwrap();
    format!("{}: {}", found["status"].as_str().unwrap(), found["detail"].as_str().unwrap())
}

#[test]
fn a_sound_machine_passes_and_is_told_what_is_not_covered() {
    let lab = Lab::new();
    let _socket = std::os::unix::net::UnixListener::bind(lab.path("unknown.sock")).unwrap();
    let output = lab.shell(&format!("{ALONE}; outbound doctor"));
    assert!(output.status.success(), "{output:#?}");
    for text in [
        "ok      kernel",
        "ok      namespaces",
        "ok      files",
        "absent  docker",
        "ok      roots",
        "is taken by curl",
        "Not covered here:",
        "does not hide",
    ] {
        assert!(output.stdout.contains(text), "{text}: {output:#?}");
    }
}

#[test]
fn each_fault_comes_with_its_mend() {
    if lacks(&["unshare", "docker"]) {
        return;
    }
    let lab = Lab::new();
    let docker = "docker=$(which docker) unshare=$(which unshare) sh=$(which sh)";
    for (fault, check, told) in [
        (
            "$unshare -Ur $sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; XDG_CACHE_HOME=$PWD exec \"$@\"' sh",
            "namespaces",
            "sysctl -w user.max_user_namespaces=",
        ),
        ("SSL_CERT_FILE=/dev/null SSL_CERT_DIR=$PWD/bin", "roots", "install `ca-certificates`"),
        (
            "echo cacert=$PWD/origins.pem >~/.curlrc;",
            "trust",
            "curl does not take a container's CA",
        ),
        (
            "/bin/ln -s $docker bin; DOCKER_HOST=unix://$PWD/absent.sock",
            "docker",
            "systemctl start docker",
        ),
        ("DOCKER_HOST=tcp://localhost:1", "docker", "use an engine on this machine"),
    ] {
        let output = lab.shell(&format!("{docker}; {ALONE}; {fault} outbound doctor --json"));
        let found = finding(&output, check);
        assert!(
            found.starts_with("failed") && found.contains(told) && output.status.code() == Some(1),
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
