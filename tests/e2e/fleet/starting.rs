//! Hosts that start, those that must not, and a state that comes from SQLite.

use nix::sys::signal::Signal;
use serde_json::json;

use super::database::{PASSWORD, Postgres};
use super::{KEY, LIMITED, POST, approval, lab, limit, names};
use crate::lab::origin::CA;
use crate::lab::{Lab, Running};
use crate::policies::scene::Scene;

#[track_caller]
fn refuses(lab: &Lab, url: &str, key: &str, words: &str) {
    let output =
        Running::start(lab.serve_command().args(["--database-url", url]).env("OUTBOUND_KEY", key))
            .finish();
    assert!(
        output.status.code() == Some(1) && !output.tells(words).stderr.contains("hunter"),
        "{output:#?}"
    );
}

#[test]
fn hosts_that_start_together_make_one_schema() {
    let Some(lab) = lab() else { return };
    let postgres = Postgres::new(&lab, "");
    let commands = ["a", "b", "c"].map(|name| {
        lab.share_compiled_code(name);
        (name, lab.serve_command_in(name))
    });
    let started = commands.map(|(name, mut command)| {
        (
            name,
            Running::start(command.args(["--host-name", name, "--database-url", &postgres.url()])),
        )
    });
    let hosts = started.map(|(name, process)| lab.await_host(name, process));
    assert_eq!(names(&hosts[0], "hosts", "name"), ["a", "b", "c"]);
    assert_eq!(postgres.query(&lab, "SELECT version FROM outbound.format"), "2");
}

#[test]
fn a_wrong_url_password_key_or_format_is_refused_with_its_cause() {
    let Some(lab) = lab() else { return };
    let postgres = Postgres::new(&lab, "");
    let url = postgres.url();
    drop(lab.serve_with(&["--database-url", &url]));
    for (url, words) in [
        (url.replace("postgres://", "mysql://"), "not the URL of a PostgreSQL database"),
        (url.replace(PASSWORD, "hunter@2"), "percent-encoded"),
        (url.replace(PASSWORD, "hunter3"), "password authentication failed"),
        (url.replace(&format!(":{PASSWORD}"), ""), "PGPASSWORD"),
        (url.replace(&postgres.port.to_string(), "1"), "Connection refused"),
        (format!("{url}x"), "does not exist"),
        (format!("{url}?sslmode=require"), "sslmode=disable"),
    ] {
        refuses(&lab, &url, KEY, words);
    }
    refuses(&lab, &url, &KEY.replacen('A', "B", 1), "is not the one that it was made with");
    lab.shell(&format!(
        "env -u OUTBOUND_KEY outbound serve --state-dir state --database-url {url}"
    ))
    .tells("needs the same key");
    Running::start(&mut lab.serve_command()).finish().tells("belongs to a host of a fleet");
    postgres.query(&lab, "UPDATE outbound.format SET version = 1000");
    refuses(&lab, &url, KEY, "from a newer release");
}

#[test]
fn the_connection_has_tls_and_the_server_is_verified() {
    let Some(lab) = lab() else { return };
    let key = rcgen::KeyPair::generate().unwrap();
    lab.write(
        "db.pem",
        rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &CA)
            .unwrap()
            .pem(),
    );
    lab.write("db.key", key.serialize_pem());
    lab.write("hba", "hostssl all all all scram-sha-256\n");
    lab.shell("chmod 600 db.key");
    let postgres = Postgres::new(
        &lab,
        "-l -c ssl_cert_file=../db.pem -c ssl_key_file=../db.key -c hba_file=$PWD/hba",
    );
    let url = format!("{}?sslrootcert=origins.pem", postgres.url());
    refuses(&lab, &postgres.url(), KEY, "no encryption");
    refuses(&lab, &format!("{}?sslmode=require", postgres.url()), KEY, "sslrootcert=FILE");
    refuses(&lab, &url.replace("127.0.0.1", "localhost"), KEY, "not valid for name");
    lab.serve_with(&["--database-url", &url]).register("box", json!({}));
}

#[test]
fn a_state_moves_from_sqlite_whole_and_its_key_can_then_be_rotated() {
    let Some(lab) = lab() else { return };
    let postgres = Postgres::new(&lab, "");
    let (url, mut scene) = (postgres.url(), Scene::in_lab(lab, &[limit(2), approval()]));
    let host = &scene.host;
    assert_eq!(
        host.send("PUT /handlers/probe", "", &std::fs::read(scene.lab.path("probe.wasm")).unwrap())
            .status,
        201
    );
    host.call(
        "PUT /secrets/TOKEN",
        json!({"value": "real-secret", "hosts": ["a.test"], "allowPlaintext": true}),
    );
    host.call("POST /tokens", json!({"name": "reader", "scope": "read"}));
    let rules = json!({"kv": {"handler": "kv"}, "a.test": {"handler": "injectSecret", "params": {"secret": "TOKEN"}}});
    let (mut wire, large) =
        (host.register("other", json!({"policy": {"outboundByHost": rules}})), "é".repeat(400_000));
    assert_eq!(wire.exchange("PUT http://kv/key", "", large.as_bytes()).unwrap().status, 200);
    scene.passes(POST);
    scene.approve("DELETE http://a.test/");
    let shown = |scene: &Scene| {
        let paths = ["/handlers", "/secrets", "/tokens", "/approvals", "/containers/box/history"];
        (
            paths.iter().map(|path| scene.host.get(path)["items"].take()).collect::<Vec<_>>(),
            scene.host.get("/containers/box")["caPem"].take(),
            scene.host.api().get("/.well-known/jwks.json").body,
        )
    };
    let (before, audit) =
        (shown(&scene), scene.lab.shell("outbound audit export --state-dir state").stdout);

    let command = format!("outbound state move --state-dir state --database-url {url}");
    scene.lab.shell(&command).tells("another host is using it");
    scene.host.process.signal(Signal::SIGTERM);
    scene.host.process.finish();
    refuses(&scene.lab, &url, KEY, "outbound state move");
    assert!(scene.lab.shell(&command).stdout.contains("Containers: 2"));
    Running::start(&mut scene.lab.serve_command()).finish().tells("has been moved");

    let rotate = format!("outbound state rotate-key --new-key-file new.key --database-url {url}");
    assert!(scene.lab.shell(&rotate).status.success());
    refuses(&scene.lab, &url, KEY, "is not the one");
    scene.host = scene
        .lab
        .export("OUTBOUND_KEY", &scene.lab.read("new.key"))
        .serve_with(&["--database-url", &url]);
    scene.lab.shell(&rotate).tells("hosts are using it");
    assert_eq!(shown(&scene), before);
    scene.passes(POST);
    scene.denies(POST, LIMITED);
    scene.passes("DELETE http://a.test/");
    let mut wire = scene.host.connect_as("other");
    assert!(wire.get("http://kv/key").body == large && wire.get("http://a.test/").status == 200);
    assert_eq!(scene.origin.headers("authorization").pop().unwrap(), "real-secret");
    let output = scene.lab.shell(
        "outbound audit verify --state-dir state >&2 && outbound audit export --state-dir state",
    );
    assert!(
        output.stdout.starts_with(&audit) && output.stdout.len() > audit.len(),
        "{}",
        output.stderr
    );
    let dump = scene.lab.shell(&format!("pg_dump {url}")).stdout;
    let in_hex: String = "real-secret".bytes().map(|byte| format!("{byte:02x}")).collect();
    assert!(dump.contains("COPY outbound.records") && !dump.contains(&in_hex));
}

#[test]
fn the_directory_of_a_fleets_host_is_hidden_from_a_run() {
    let Some(lab) = lab() else { return };
    let postgres = Postgres::new(&lab, "");
    let _host = lab.serve_in("a", &["--database-url", &postgres.url()]);
    let call = "can curl -fs -o /dev/null --unix-socket a/control.sock http://outbound/v1/health";
    lab.shell(call).prints(&["yes"]);
    lab.run(&[], call).prints(&["no"]);
}
