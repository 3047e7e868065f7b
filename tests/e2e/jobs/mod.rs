//! Jobs, on real engines.

mod bad_input;
mod network;
mod once;
mod tenants;
mod walls;

use serde_json::{Value, json};

use crate::containers::machine::{BUSYBOX, Machine, engines};
use crate::lab::host::Host;
use crate::lab::wire::Wire;
use crate::lab::{Lab, Output, Running, eventually};

const CSV: &str = "name,amount\nann,3\nbob,4\n";

/// A lab with an engine, and `report.csv` among the inputs of the default tenant.
struct Shop {
    machine: &'static Machine,
    image: String,
    lab: Lab,
}

fn shops() -> impl Iterator<Item = Shop> {
    engines().map(Shop::new)
}

impl Shop {
    fn new(machine: &'static Machine) -> Self {
        let lab = Lab::new();
        let id = machine
            .arrange(&lab, &format!("$ENGINE image inspect --format '{{{{.Id}}}}' {BUSYBOX}"));
        lab.write("inputs/default/report.csv", CSV);
        let shop = Self { machine, image: id, lab };
        shop.make_state("state");
        shop.configure("");
        shop
    }

    /// `toml` continues the table `[jobs]`.
    fn configure(&self, toml: &str) {
        self.lab.configure(&format!(
            "[jobs]\nengine = '{}'\ninputs = 'inputs'\n{toml}",
            self.machine.engine
        ));
    }

    /// A job that runs `script` with the CSV, and with the keys of `more`.
    fn manifest(&self, id: &str, script: &str, more: Value) -> Value {
        let mut manifest = json!({
            "request_id": id, "image_digest": self.image, "command": ["sh", "-c", script],
            "inputs": [{"source": "report.csv", "mount": "/input/report.csv"}], "output": "/output/result",
        });
        manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        manifest
    }

    /// The `words` after `outbound job`, with no host running.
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

    /// Its result, once nothing is left of it.
    #[track_caller]
    fn run(&self, manifest: &Value) -> Value {
        let result = result_of(&self.start_job(manifest).finish());
        // The engine may be in the middle of removing the container that held the network.
        eventually(|| self.remains().is_empty(), || self.remains());
        assert_eq!(self.lab.read("inputs/default/report.csv"), CSV);
        result
    }

    fn serve(&self) -> Host {
        self.serve_in("state")
    }

    fn serve_in(&self, state: &str) -> Host {
        self.make_state(state);
        let line = format!(
            "exec outbound serve --state-dir {state} --config outbound.toml --proxy-listen 127.0.0.1:0 --listen 127.0.0.1:0"
        );
        self.lab.await_host(state, self.machine.as_user(&self.lab, &line))
    }

    /// As the engine's user, who for Podman is root, and with that user's compiled handlers.
    fn make_state(&self, state: &str) {
        self.machine.run(&self.lab, &format!("mkdir -p $XDG_CACHE_HOME/served; mkdir -m 700 {state} && ln -s $XDG_CACHE_HOME/served {state}/compiled"));
    }

    /// The files of this lab's jobs, and the containers that mount any.
    fn remains(&self) -> String {
        let script = r#"find state/jobs -mindepth 2 2>/dev/null || true
            for id in $($ENGINE ps --all --quiet); do $ENGINE inspect $id 2>/dev/null | grep -m1 "$PWD/state" || true; done"#;
        self.machine.arrange(&self.lab, script)
    }

    /// Waits until a job's command, which has `mark` in it, is running or is not.
    #[track_caller]
    fn awaits(&self, mark: &str, runs: bool) {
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

/// What was released, or else the code.
#[track_caller]
fn outcome(result: &Value) -> &str {
    assert!(result["output"].is_null() || result["error"].is_null(), "{result}");
    result["output"]["content"]
        .as_str()
        .or(result["error"]["code"].as_str())
        .unwrap_or_else(|| panic!("{result}"))
        .trim()
}

/// Does not wait for the answer.
fn post(host: &Host, query: &str, manifest: &Value) -> Wire {
    let (mut api, body) = (host.api(), manifest.to_string());
    api.send_head(&format!("POST /v1/jobs{query}"), &format!("Content-Length: {}\r\n", body.len()))
        .unwrap();
    api.send(body.as_bytes()).unwrap();
    api
}
