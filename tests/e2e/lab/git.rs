//! A git server: `git http-backend` behind an origin.

use std::io::Write;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;

use super::{ALL_PROTOCOLS, Lab, Origin, Request, Response, reply};

/// Serves an empty `project.git` to the user `me` with the password `real-git-token`.
pub fn serve(lab: &Lab, host: &str) -> Origin {
    serve_to(lab, host, "me")
}

pub fn serve_to(lab: &Lab, host: &str, login: &'static str) -> Origin {
    assert!(lab.shell("git init -q --bare server/project.git").status.success());
    let (root, user) = (
        lab.path("server"),
        std::os::unix::fs::MetadataExt::uid(&lab.path("server").metadata().unwrap()),
    );
    lab.origin_with(host, ALL_PROTOCOLS, move |request: Request| {
        let mut backend = Command::new("git");
        std::os::unix::process::CommandExt::uid(&mut backend, user);
        backend
            .arg("http-backend")
            .current_dir(&root)
            .env_clear()
            .env("PATH", super::PATH)
            .env("GIT_PROJECT_ROOT", &root);
        answer(backend, login, request)
    })
}

async fn answer(mut backend: Command, login: &str, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    if header("authorization")
        != format!("Basic {}", STANDARD.encode(format!("{login}:real-git-token")))
    {
        return http::Response::builder()
            .status(401)
            .header("www-authenticate", "Basic")
            .body(reply("").into_body())
            .unwrap();
    }
    backend.stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", login),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let input = body.collect().await.unwrap().to_bytes();
    let output = tokio::task::spawn_blocking(move || {
        let mut child = backend.spawn().unwrap();
        child.stdin.take().unwrap().write_all(&input).unwrap();
        child.wait_with_output().unwrap().stdout
    });
    let output = output.await.unwrap();
    let split = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let headers = str::from_utf8(&output[..split])
        .unwrap()
        .lines()
        .map(|line| line.split_once(": ").unwrap());
    let response = headers
        .fold(http::Response::builder(), |response, (name, value)| response.header(name, value));
    response.body(reply(output[split + 4..].to_vec()).into_body()).unwrap()
}
