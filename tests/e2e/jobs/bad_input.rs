//! A bad manifest is refused with its key and the reason, before anything starts.

use serde_json::json;

use super::{JobFixture, outcome};
use crate::containers::machine::docker;
use crate::lab::Lab;

#[test]
fn each_manifest_error_is_reported_without_calling_the_engine() {
    let (lab, digest) = (Lab::new(), format!("sha256:{}", "0".repeat(64)));
    lab.write("bin/docker", "#!/bin/sh\ntouch asked\n");
    let good = [
        ("request_id", "a"),
        ("image_digest", &digest),
        ("command", "[sh]"),
        ("output", "/output/a"),
    ];
    for (key, value, message) in [
        ("request_id", "a/b", "request_id: an ID is"),
        ("image_digest", "debian:12", "image_digest: a tag can change"),
        ("user", "root", "user: give nonroot, nobody, or"),
        ("user", "0", "user: give nonroot, nobody, or"),
        ("user", "1000:0", "user: give nonroot, nobody, or"),
        ("command", "[]", "command: give the program"),
        ("command", "python3 a.py", "command: expected a list"),
        ("comand", "[sh]", "did you mean `command`?"),
        ("inputs", "[{source: ../a, mount: /input/a}]", "inputs[0].source: give a path inside"),
        (
            "inputs",
            "[{source: a, mount: /input/../proc/a}]",
            "inputs[0].mount: give the absolute path",
        ),
        ("inputs", "[{source: a, mount: /output/a}]", "inputs[0].mount: the job writes there"),
        (
            "inputs",
            "[{source: a, mount: /a}, {source: b, mount: /a}]",
            "inputs[1].mount: an earlier input",
        ),
        ("inputs", "[{source: a, mount: /a, mode: read-write}]", "inputs[0].mode: "),
        ("inputs", "[{source: a, mount: /etc/ld.so.preload}]", "is reserved"),
        ("inputs", "[{source: a}]", "the key `mount` is missing"),
        ("inputs", "[{source: a, mount: /a}]", "inputs[0].source: there is no \"a\" in"),
        ("output", "/a", "output: it needs a directory of its own"),
        ("output", "/proc/a/b", "output: /proc is reserved"),
        (
            "output_schema",
            "{type: text}",
            "output_schema: this is not a valid JSON Schema: at /type",
        ),
        (
            "output_schema",
            "{$ref: 'file:///etc/hostname'}",
            "output_schema: it refers to another document",
        ),
        ("output_schema", "{maxitems: 3}", "did you mean `maxItems`?"),
        ("network", "allow", "network: expected `deny`, or a policy"),
        ("network", "{allowHosts: [a.test]}", "did you mean `allowedHosts`?"),
        ("network", "{allowedHosts: ['http://a.test/']}", "network.allowedHosts[0]: "),
        ("network", "{outbound: {handler: noHtp}}", "network.outbound.handler: "),
        ("limits", "{seconds: 0}", "limits.seconds: expected a whole number above zero"),
        ("limits", "{memory_mb: 256M}", "limits.memory_mb: expected a whole number"),
        ("limits", "{memoryMb: 256}", "did you mean `memory_mb`?"),
        (
            "limits",
            "{memory_mb: 100000}",
            "limits.memory_mb: this server allows at most 4096 (jobs.most.memoryMb)",
        ),
        ("output", "/output/a\noutput: /output/b", "output"),
    ] {
        let lines = good.into_iter().filter(|(own, _)| *own != key).chain([(key, value)]);
        lab.write(
            "job.yaml",
            lines.map(|(key, value)| format!("{key}: {value}\n")).collect::<String>(),
        );
        let output =
            lab.shell("chmod +x bin/docker; PATH=$PWD/bin:$PATH outbound job run job.yaml");
        assert_eq!(
            (output.reports(message).status.code(), &*output.stdout),
            (Some(2), ""),
            "{key}: {value}"
        );
        assert!(!lab.path("asked").exists(), "{key}: {value}");
    }
}

#[test]
fn a_missing_image_is_not_pulled_and_leaves_the_id_free() {
    let Some(fixture) = docker().map(JobFixture::new) else { return };
    let absent = json!({"image_digest": format!("localhost/busybox@sha256:{}", "0".repeat(64))});
    fixture
        .start_job(&fixture.manifest("a", "", absent))
        .finish()
        .reports("image_digest: docker has no such image");
    assert_eq!(
        outcome(&fixture.run(&fixture.manifest("a", "echo ran >/output/result", json!({})))),
        "ran"
    );
}
