//! `outbound serve`, and its API.

use std::fs::DirBuilder;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::isolation::{BINARY, ROOT};
use super::running::OBEY;
use super::wire::{Received, Wire};
use super::{Lab, Running, hand_over};

/// Only so that a hang fails.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

/// Killed, as by `kill -9`, when dropped.
pub struct Host {
    pub process: Running,
    pub proxy: SocketAddr,
    /// What it printed until it was ready.
    pub greeting: String,
    socket: PathBuf,
}

impl Lab {
    /// A host on the directory `state`, with the configuration and the explicit proxy.
    pub fn serve(&self) -> Host {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, flags: &[&str]) -> Host {
        self.serve_in("state", flags)
    }

    pub fn serve_in(&self, state: &str, flags: &[&str]) -> Host {
        self.share_compiled_code(state);
        self.await_host(state, Running::start(self.serve_command_in(state).args(flags)))
    }

    /// Of a `serve` on the directory `state`, with the explicit proxy.
    pub fn await_host(&self, state: &str, process: Running) -> Host {
        let is_json = process.wait_until_told("\n").starts_with('{');
        let greeting =
            process.wait_until_told(if is_json { "\"ready\"" } else { "outbound: ready\n" });
        Host {
            proxy: address_after(&greeting, "proxy on "),
            process,
            greeting,
            socket: self.path(state).join("control.sock"),
        }
    }

    /// A host compiles every stock handler at its first start, which takes a debug build seconds.
    pub fn share_compiled_code(&self, state: &str) {
        let (shared, state) = (Path::new(ROOT).join("served"), self.path(state));
        for directory in [&shared, &state] {
            if DirBuilder::new().mode(0o700).create(directory).is_ok() {
                hand_over(directory);
            }
        }
        let _ = std::os::unix::fs::symlink(shared, state.join("compiled"));
    }

    pub fn serve_command(&self) -> Command {
        self.serve_command_in("state")
    }

    pub fn serve_command_in(&self, state: &str) -> Command {
        self.write_config();
        let mut command = self.command(BINARY);
        command.args([
            "serve",
            "--state-dir",
            state,
            "--config",
            "outbound.toml",
            "--proxy-listen",
            "127.0.0.1:0",
        ]);
        command
    }

    /// A captured shell in the container `id` of that host, to [`ask`](Running::ask).
    pub fn join(&self, id: &str, flags: &[&str]) -> Running {
        let mut run = Running::start(
            &mut self.outbound(&[&["--state-dir", "state", "--id", id], flags].concat(), OBEY),
        );
        assert_eq!(run.ask("echo ready"), "ready");
        run
    }
}

impl Host {
    pub fn api(&self) -> Wire {
        let stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        Wire::new(stream, String::new())
    }

    /// `line` is a method and a path below `/v1`. Null is no body.
    #[track_caller]
    pub fn try_call(&self, line: &str, body: Value) -> Received {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(line, "", body.as_bytes())
    }

    #[track_caller]
    pub fn send(&self, line: &str, headers: &str, body: &[u8]) -> Received {
        self.api().exchange(&line.replacen(' ', " /v1", 1), headers, body).unwrap()
    }

    /// A call that must succeed.
    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        let received = self.try_call(line, body);
        assert!(received.status < 300, "{line}: {received:?}");
        received.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// Registers a container, and returns a connection to the proxy with its credential.
    #[track_caller]
    pub fn register(&self, id: &str, registration: Value) -> Wire {
        self.call(&format!("PUT /containers/{id}"), registration);
        self.connect_as(id)
    }

    pub fn connect_as(&self, id: &str) -> Wire {
        connect(self.proxy, self.credential_of(id))
    }

    /// The line of a header for the proxy.
    pub fn credential_of(&self, id: &str) -> String {
        let url = self.get(&format!("/containers/{id}"))["proxyUrl"].as_str().unwrap().to_owned();
        let (credentials, _) = url.strip_prefix("http://").unwrap().split_once('@').unwrap();
        format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(credentials))
    }
}

pub fn connect(address: SocketAddr, headers: String) -> Wire {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(PATIENCE).unwrap();
    Wire::new(stream, headers)
}

pub fn address_after(text: &str, words: &str) -> SocketAddr {
    text.split_once(words).unwrap().1.split(['\n', '"']).next().unwrap().parse().unwrap()
}
