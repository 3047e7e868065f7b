//! Real clients doing real work, with no flags for trust or credentials. Each goes through the
//! stock `injectSecret` to an origin that refuses requests without the secret.
//!
//! `scripts/test e2e` installs the clients. The programs that the tests run are in `programs/`.

mod aws;
mod browser;
mod git;
mod languages;
mod mcp;
mod packages;
mod roots;
mod ssh;
mod streams;
mod tunnels;

use std::path::Path;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use rcgen::{CertificateParams, Issuer, KeyPair};

use crate::lab::{
    ALL_PROTOCOLS, Lab, Origin, Output, Request, Response, Running, echo, origin, reply,
};

const PYTHON: &str = "python3.13";
/// The flags only stop Chromium's background requests, which the server would deny anyway.
const CHROMIUM: &str =
    "chromium --headless --disable-background-networking --disable-component-update";

/// A lab with the programs, and the secret `TOKEN`.
fn lab() -> Lab {
    let lab = Lab::new();
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/clients/programs");
    for entry in programs.read_dir().unwrap().map(Result::unwrap) {
        lab.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    lab.export("TOKEN", "real-secret").configure(
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['*.test'], allowPlaintext = true }",
    );
    lab
}

/// Runs a script in which every command must succeed.
#[track_caller]
fn run(lab: &Lab, script: &str) -> Output {
    let params = r#"{"secret": "TOKEN", "prefix": "Bearer "}"#;
    let flags = ["--allow", "*.test", "--handler", "injectSecret", "--params", params];
    succeeded(lab.run(&flags, &format!("set -e\n{script}")))
}

/// Like [`run`], but outside the sandbox.
#[track_caller]
fn prepare(lab: &Lab, script: &str) {
    succeeded(lab.shell(&format!("set -e\n{script}")));
}

#[track_caller]
fn succeeded(output: Output) -> Output {
    assert!(output.status.success(), "{output:#?}");
    output
}

/// Serves the lab's directory `site` as `a.test`, with `/hello`, `/echo` and `/events`.
fn site(lab: &Lab) -> Origin {
    lab.write("site/hello", "hello");
    let root = lab.path("site");
    lab.origin_with("a.test", ALL_PROTOCOLS, move |request: Request| {
        let mut file = root.join(&request.uri().path()[1..]);
        if file.is_dir() {
            file.push("index.html");
        }
        async move { answer(request, &file).await }
    })
}

async fn answer(request: Request, file: &Path) -> Response {
    let head = http::Response::builder();
    if request.headers().get("authorization").is_none_or(|sent| sent != "Bearer real-secret") {
        return head.status(401).body(reply("refused").into_body()).unwrap();
    }
    let response = match (request.uri().path(), std::fs::read(file)) {
        ("/echo", _) => return echo(request).await,
        // The stream never ends, so a client gets the event only if nothing buffers the body.
        ("/events", _) => {
            let (mut events, body) = Channel::new(1);
            tokio::spawn(async move {
                events.send_data(Bytes::from("data: event\n\n")).await.unwrap();
                std::future::pending::<()>().await;
            });
            head.header("content-type", "text/event-stream").body(body.boxed())
        }
        ("/never", _) => std::future::pending().await,
        (_, Ok(content)) => {
            let kind = match file.extension().and_then(|extension| extension.to_str()) {
                Some("html") => "text/html",
                Some("mjs") => "text/javascript",
                _ => "application/octet-stream",
            };
            head.header("content-type", kind).body(reply(content).into_body())
        }
        (_, Err(_)) => head.status(404).body(reply("").into_body()),
    };
    response.unwrap()
}

/// Starts a Python origin for `a.test`, and asks it for the port of each of `routes`.
fn python_server(lab: &Lab, program: &str, routes: &[&str]) -> Running {
    write_certificate(lab, "a.test", &origin::CA);
    let mut server = Running::start(lab.command(PYTHON).args(["-u", program]));
    for route in routes {
        lab.route(route, ([127, 0, 0, 1], server.ask(route).parse().unwrap()).into());
    }
    server
}

/// Returns a new unused port, below the kernel's ephemeral range.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Relaxed)
}

/// Runs a script that starts an origin, and waits until it listens on `port`.
fn server(lab: &Lab, port: u16, script: &str) -> Running {
    let server = Running::start(lab.command("bash").args(["-ec", script]));
    let listens = || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok();
    crate::lab::eventually(listens, || format!("{script}: {}", server.wait_for_stderr("")));
    server
}

/// Writes `cert.pem` and `key.pem`.
fn write_certificate(lab: &Lab, name: &str, issuer: &Issuer<'_, KeyPair>) {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new([name.to_owned()]).unwrap();
    lab.write("cert.pem", params.signed_by(&key, issuer).unwrap().pem());
    lab.write("key.pem", key.serialize_pem());
}
