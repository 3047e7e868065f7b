//! A job's privileges, files, limits and output.

use serde_json::json;

use super::{CSV, fixtures, outcome};

#[test]
fn a_csv_is_summed_and_only_the_checked_output_is_printed() {
    for fixture in fixtures() {
        let manifest = format!(
            r#"request_id: report-095
image_digest: {}
user: nonroot
command: [awk, '-F,', 'NR > 1 {{ sum += $2 }} END {{ print "noise"; print "{{\"sum\": " sum "}}" > "/output/summary.json" }}', /input/report.csv]
inputs:
  - {{ source: report.csv, mount: /input/report.csv, mode: read-only }}
output: /output/summary.json
output_schema: {{ type: object, required: [sum], properties: {{ sum: {{ type: integer }} }} }}
network: deny            # or a policy
limits: {{ seconds: 30, memory_mb: 256, processes: 1, output_mb: 5 }}
"#,
            fixture.image
        );
        fixture.lab.write("job.yaml", manifest);
        assert_eq!(fixture.start("run job.yaml").finish().prints(&[r#"{"sum": 7}"#]).stderr, "");
        assert_eq!(fixture.leftovers(), "");
        fixture.start("log report-095").finish().prints(&["noise"]);
        let result = super::result_of(&fixture.start("--json show report-095").finish());
        let digest =
            fixture.lab.shell("sha256sum inputs/default/report.csv").stdout[..64].to_owned();
        assert_eq!(
            result["inputs"],
            json!([{"source": "report.csv", "size": CSV.len(), "sha256": digest}])
        );
    }
}

#[test]
fn a_job_has_no_privileges_and_sees_only_its_inputs() {
    for fixture in fixtures() {
        fixture.lab.write("inputs/default/other.csv", "private");
        let script = format!(
            r#"exec >/output/result
            can() {{ if ("$@") >/dev/null 2>&1; then echo -n "yes "; else echo -n "no "; fi; }}
            id -u; grep -E '^(CapBnd|CapEff|NoNewPrivs)' /proc/self/status | cut -f2 | xargs; ls /input; ls /sys/class/net
            can cat /input/report.csv; can touch /tmp/own
            can cat /input/other.csv; can cat /input/../other.csv; can cat {}; can chmod 666 /input/report.csv
            can sh -c 'echo x >>/input/report.csv'; can touch /input/new; can touch /new; can touch /run/new
            can cat /proc/1/environ; can dd if=/dev/zero of=/tmp/big bs=1M count=3; kill -9 1; kill -STOP 1"#,
            fixture.lab.path("inputs/default/other.csv").display()
        );
        let result =
            fixture.run(&fixture.manifest("a", &script, json!({"limits": {"disk_mb": 2}})));
        let powers = "65532\n0000000000000000 0000000000000000 1\nreport.csv\nlo";
        assert_eq!(outcome(&result), format!("{powers}\nyes yes {}", ["no"; 10].join(" ")));
    }
}

#[test]
fn a_job_that_exceeds_a_limit_is_stopped_and_returns_no_output() {
    for fixture in fixtures() {
        let server = fixture.serve();
        for (id, script, limits, code) in [
            (
                "within",
                "true",
                json!({"seconds": 60, "processes": 4, "memory_mb": 32, "output_mb": 1}),
                "early",
            ),
            (
                "loop",
                "trap '' TERM; while :; do :; done",
                json!({"seconds": 1, "cpus": 0.2}),
                "timeout",
            ),
            ("sleep", "sleep 1000", json!({"seconds": 1}), "timeout"),
            ("flood", "yes", json!({"seconds": 1, "cpus": 0.2}), "timeout"),
            (
                "forks",
                "for i in $(seq 100); do sleep 1000 & done",
                json!({"processes": 16}),
                "too-many-processes",
            ),
            (
                "memory",
                "dd if=/dev/zero of=/dev/null bs=100M count=1",
                json!({"memory_mb": 32}),
                "out-of-memory",
            ),
            ("huge", "yes >/output/result || true", json!({"output_mb": 1}), "output-too-large"),
            (
                "sparse",
                "truncate -s 100G /output/result",
                json!({"output_mb": 1}),
                "output-too-large",
            ),
            ("status", "exit 3", json!({}), "exit-status"),
        ] {
            let manifest = fixture.manifest(
                id,
                &format!("echo early >/output/result; {script}"),
                json!({"limits": limits}),
            );
            assert_eq!(
                outcome(&server.call("POST /jobs", manifest)),
                code,
                "{id} on {}",
                fixture.machine.engine
            );
        }
        let log = server.get("/jobs/flood/log");
        assert!(log["truncated"] == true && log["stdout"].as_str().unwrap().len() < 70_000);
        assert_eq!(server.get("/jobs/status")["exit_code"], 3);
        assert_eq!(
            (fixture.leftovers(), &server.get("/containers")["items"]),
            (String::new(), &json!([]))
        );
    }
}

#[test]
fn only_a_regular_file_that_matches_the_schema_is_returned() {
    for fixture in fixtures() {
        let (server, schema) = (
            fixture.serve(),
            json!({"properties": {"n": {"maximum": 5}}, "additionalProperties": false}),
        );
        for (id, script, expected) in [
            ("good", r#"echo '{"n": 5}' >result; chmod 0 result; sleep 1000 &"#, r#"{"n": 5}"#),
            ("missing", "true", "output-missing"),
            ("link", "ln -s /input/report.csv result", "output-not-a-file"),
            ("hard", "echo {} >other; ln other result", "output-not-a-file"),
            ("pipe", "mkfifo result", "output-not-a-file"),
            ("directory", "mkdir result", "output-not-a-file"),
            ("text", "echo hush >result", "output-invalid"),
            ("high", r#"echo '{"n": 6}' >result"#, "output-invalid"),
            ("more", r#"echo '{"hush": 1}' >result"#, "output-invalid"),
            ("twice", r#"echo '{"n": "hush", "n": 1}' >result"#, "output-invalid"),
        ] {
            let result = server.call(
                "POST /jobs",
                fixture.manifest(
                    id,
                    &format!("cd /output; {script}"),
                    json!({"output_schema": schema}),
                ),
            );
            assert!(
                outcome(&result) == expected && !result.to_string().contains("hush"),
                "{result}"
            );
        }
        assert!(
            server.get("/jobs/high")["error"]["message"]
                .as_str()
                .unwrap()
                .ends_with("#/properties/n/maximum")
        );
        let binary = server.call(
            "POST /jobs",
            fixture.manifest("binary", r"printf '\377' >/output/result", json!({})),
        );
        assert_eq!((outcome(&binary), &binary["output"]["encoding"]), ("/w==", &json!("base64")));
        assert_eq!(
            outcome(&server.call(
                "POST /jobs",
                fixture.manifest("absent", "", json!({"command": ["absent"]}))
            )),
            "not-started"
        );
        assert_eq!(fixture.leftovers(), "");
    }
}

#[test]
fn an_images_user_entry_point_and_volumes_change_nothing() {
    for mut fixture in fixtures() {
        let changes = r#"--change 'USER 0' --change 'VOLUME /data' --change 'VOLUME /output' --change 'ENTRYPOINT ["false"]'"#;
        let script = format!(
            "mkdir -p image/bin; mkdir -m 777 image/data; cp /bin/busybox image/bin; tar -C image -c . | $ENGINE import {changes} - | tail -n 1"
        );
        fixture.image = fixture.machine.set_up(&fixture.lab, &script);
        let command = [
            "/bin/busybox",
            "sh",
            "-c",
            "(id -u; echo x >/data/x || echo refused; echo $GIVEN) >/output/result",
        ];
        let manifest = fixture.manifest(
            "a",
            "",
            json!({"command": command, "user": "1234", "env": {"GIVEN": "value"}}),
        );
        assert_eq!(outcome(&fixture.run(&manifest)), "1234\nrefused\nvalue");
    }
}

#[test]
fn a_job_does_not_start_if_the_engine_ignores_a_limit() {
    for fixture in fixtures() {
        let lax = "#!/bin/bash\nfor word; do [[ $word == --memory* ]] || kept+=(\"$word\"); done\nPATH=${PATH#*:} exec ${0##*/} \"${kept[@]}\"\n";
        fixture.lab.write(&format!("lax/{}", fixture.machine.engine), lax);
        let manifest = fixture.manifest("a", "echo ran >/output/result", json!({}));
        fixture.lab.write("job.json", manifest.to_string());
        let line = "chmod +x lax/*; PATH=$PWD/lax:$PATH outbound job --state-dir state --config outbound.toml run job.json";
        assert_eq!(
            fixture
                .machine
                .run(&fixture.lab, line)
                .reports("did not give the container a limit on memory")
                .status
                .code(),
            Some(2)
        );
        assert_eq!(outcome(&fixture.run(&manifest)), "ran");
    }
}
