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

use super::client::{RawClient, Received};
use super::isolation::{BINARY, ROOT};
use super::running::EVAL_LOOP;
use super::{Lab, Running, chown_to_lab_user};

/// Long enough that only a hang reaches it.
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// A running `outbound serve`. Dropping it kills it with SIGKILL.
pub struct Server {
    pub process: Running,
    pub proxy: SocketAddr,
    /// The server's standard error up to its `ready` line.
    pub startup_log: String,
    socket: PathBuf,
}

impl Lab {
    /// Starts a server on the directory `state`, with the configuration and the explicit proxy.
    pub fn serve(&self) -> Server {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, flags: &[&str]) -> Server {
        self.serve_in("state", flags)
    }

    pub fn serve_in(&self, state: &str, flags: &[&str]) -> Server {
        self.share_compiled_code(state);
        self.await_server(state, Running::start(self.serve_command_in(state).args(flags)))
    }

    /// Waits until `process`, an `outbound serve` with the explicit proxy, is ready.
    pub fn await_server(&self, state: &str, process: Running) -> Server {
        let is_json = process.wait_for_stderr("\n").starts_with('{');
        let startup_log =
            process.wait_for_stderr(if is_json { "\"ready\"" } else { "outbound: ready\n" });
        Server {
            proxy: address_after(&startup_log, "proxy on "),
            process,
            startup_log,
            socket: self.path(state).join("control.sock"),
        }
    }

    /// Shares compiled handlers between tests. A server compiles every stock handler at its first
    /// start, which takes seconds in a debug build.
    pub fn share_compiled_code(&self, state: &str) {
        let (cache, state) = (Path::new(ROOT).join("served"), self.path(state));
        for directory in [&cache, &state] {
            if DirBuilder::new().mode(0o700).create(directory).is_ok() {
                chown_to_lab_user(directory);
            }
        }
        let _ = std::os::unix::fs::symlink(cache, state.join("compiled"));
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

    /// Starts a shell in the container `id` of the server on `state`, for use with
    /// [`ask`](Running::ask).
    pub fn join(&self, id: &str, flags: &[&str]) -> Running {
        let mut run = Running::start(
            &mut self.outbound(&[&["--state-dir", "state", "--id", id], flags].concat(), EVAL_LOOP),
        );
        assert_eq!(run.ask("echo ready"), "ready");
        run
    }
}

impl Server {
    pub fn api(&self) -> RawClient {
        let stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(TIMEOUT).unwrap();
        RawClient::new(stream, String::new())
    }

    /// `line` is a method and a path below `/v1`. A null `body` sends no body.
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
    pub fn register(&self, id: &str, registration: Value) -> RawClient {
        self.call(&format!("PUT /containers/{id}"), registration);
        self.connect_as(id)
    }

    pub fn connect_as(&self, id: &str) -> RawClient {
        connect(self.proxy, self.credential_of(id))
    }

    /// Returns the container's `Proxy-Authorization` header line.
    pub fn credential_of(&self, id: &str) -> String {
        let url = self.get(&format!("/containers/{id}"))["proxyUrl"].as_str().unwrap().to_owned();
        let (credentials, _) = url.strip_prefix("http://").unwrap().split_once('@').unwrap();
        format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(credentials))
    }
}

pub fn connect(address: SocketAddr, headers: String) -> RawClient {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(TIMEOUT).unwrap();
    RawClient::new(stream, headers)
}

pub fn address_after(text: &str, words: &str) -> SocketAddr {
    text.split_once(words).unwrap().1.split(['\n', '"']).next().unwrap().parse().unwrap()
}
