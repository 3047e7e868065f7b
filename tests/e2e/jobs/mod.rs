//! Jobs, on real engines.

mod bad_input;
mod confinement;
mod idempotency;
mod network;
mod tenants;

use serde_json::{Value, json};

use crate::containers::machine::{BUSYBOX, Machine, engines};
use crate::lab::client::RawClient;
use crate::lab::server::Server;
use crate::lab::{Lab, Output, Running, eventually};

const CSV: &str = "name,amount\nann,3\nbob,4\n";

/// A lab with an engine, and `report.csv` among the inputs of the default tenant.
struct JobFixture {
    machine: &'static Machine,
    image: String,
    lab: Lab,
}

fn fixtures() -> impl Iterator<Item = JobFixture> {
    engines().map(JobFixture::new)
}

impl JobFixture {
    fn new(machine: &'static Machine) -> Self {
        let lab = Lab::new();
        let id = machine
            .set_up(&lab, &format!("$ENGINE image inspect --format '{{{{.Id}}}}' {BUSYBOX}"));
        lab.write("inputs/default/report.csv", CSV);
        let fixture = Self { machine, image: id, lab };
        fixture.make_state("state");
        fixture.configure("");
        fixture
    }

    /// `toml` continues the table `[jobs]`.
    fn configure(&self, toml: &str) {
        self.lab.configure(&format!(
            "[jobs]\nengine = '{}'\ninputs = 'inputs'\n{toml}",
            self.machine.engine
        ));
    }

    /// Returns the manifest of a job that runs `script` on the CSV, with the keys of `more` added.
    fn manifest(&self, id: &str, script: &str, more: Value) -> Value {
        let mut manifest = json!({
            "request_id": id, "image_digest": self.image, "command": ["sh", "-c", script],
            "inputs": [{"source": "report.csv", "mount": "/input/report.csv"}], "output": "/output/result",
        });
        manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        manifest
    }

    /// Starts `outbound job` with the arguments `words`. No server is running.
    fn start(&self, words: &str) -> Running {
        self.machine.as_user(
            &self.lab,
            &format!("exec outbound job --state-dir state --config outbound.toml {words}"),
        )
    }

    fn start_job(&self, manifest: &Value) -> Running {
        self.lab.write("job.json", manifest.to_string());
        self.start("--json run job.json")
    }

    /// Runs a job, waits for its cleanup, and returns its result.
    #[track_caller]
    fn run(&self, manifest: &Value) -> Value {
        let result = result_of(&self.start_job(manifest).finish());
        // The engine may still be removing the network namespace container.
        eventually(|| self.leftovers().is_empty(), || self.leftovers());
        assert_eq!(self.lab.read("inputs/default/report.csv"), CSV);
        result
    }

    fn serve(&self) -> Server {
        self.serve_in("state")
    }

    fn serve_in(&self, state: &str) -> Server {
        self.make_state(state);
        let line = format!(
            "exec outbound serve --state-dir {state} --config outbound.toml --proxy-listen 127.0.0.1:0 --listen 127.0.0.1:0"
        );
        self.lab.await_server(state, self.machine.as_user(&self.lab, &line))
    }

    /// Creates the state directory as the engine's user, who for Podman is root, and links that
    /// user's compiled handlers.
    fn make_state(&self, state: &str) {
        self.machine.run(&self.lab, &format!("mkdir -p $XDG_CACHE_HOME/served; mkdir -m 700 {state} && ln -s $XDG_CACHE_HOME/served {state}/compiled"));
    }

    /// Lists the files that this lab's jobs left behind, and the containers that mount any.
    fn leftovers(&self) -> String {
        let script = r#"find state/jobs -mindepth 2 2>/dev/null || true
            for id in $($ENGINE ps --all --quiet); do $ENGINE inspect $id 2>/dev/null | grep -m1 "$PWD/state" || true; done"#;
        self.machine.set_up(&self.lab, script)
    }

    /// Waits until a job whose command contains `mark` is running, or with `runs` false, has ended.
    #[track_caller]
    fn await_command(&self, mark: &str, runs: bool) {
        let has_mark = |entry: std::fs::DirEntry| {
            let line = std::fs::read(entry.path().join("cmdline")).unwrap_or_default();
            line.starts_with(b"sh\0") && String::from_utf8_lossy(&line).contains(mark)
        };
        eventually(
            || std::fs::read_dir("/proc").unwrap().flatten().any(has_mark) == runs,
            || mark.into(),
        );
    }
}

#[track_caller]
fn result_of(output: &Output) -> Value {
    let result: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
    assert_eq!(
        output.status.code(),
        Some(i32::from(result["status"] != "succeeded")),
        "{output:#?}"
    );
    result
}

/// Returns the job's output, or else its error code.
#[track_caller]
fn outcome(result: &Value) -> &str {
    assert!(result["output"].is_null() || result["error"].is_null(), "{result}");
    result["output"]["content"]
        .as_str()
        .or(result["error"]["code"].as_str())
        .unwrap_or_else(|| panic!("{result}"))
        .trim()
}

/// Submits a job without waiting for the response.
fn post(server: &Server, query: &str, manifest: &Value) -> RawClient {
    let (mut api, body) = (server.api(), manifest.to_string());
    api.send_head(&format!("POST /v1/jobs{query}"), &format!("Content-Length: {}\r\n", body.len()))
        .unwrap();
    api.send(body.as_bytes()).unwrap();
    api
}
