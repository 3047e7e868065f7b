//! The store, through the stock handlers `kv` and `objects`.

use serde_json::{Value, json};

use crate::lab::client::{RawClient, Received};
use crate::lab::server::Server;
use crate::lab::{Lab, eventually};

fn register(server: &Server, id: &str, params: Value) -> RawClient {
    let rules =
        json!({"*.kv": {"handler": "kv", "params": params}, "files": {"handler": "objects"}});
    server.register(id, json!({"policy": {"outboundByHost": rules}}))
}

fn put(client: &mut RawClient, url: &str, headers: &str, value: &str) -> Received {
    client.exchange(&format!("PUT http://{url}"), headers, value.as_bytes()).unwrap()
}

fn rows(lab: &Lab, table: &str) -> i64 {
    let database = rusqlite::Connection::open_with_flags(
        lab.path("state/values.db"),
        rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
    )
    .unwrap();
    database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn values_survive_a_crash_are_private_to_a_container_and_are_deleted_with_it() {
    let lab = Lab::new();
    let server = lab.serve();
    assert_eq!(
        put(
            &mut register(&server, "box", json!({})),
            "my.kv/a%2Fb",
            "Content-Type: text/csv\r\n",
            "kept"
        )
        .json()["key"],
        "a/b"
    );
    let resumed =
        put(&mut server.connect_as("box"), "my.kv/a/b", "Content-Range: bytes 2-3/4\r\n", "pt");
    assert_eq!(resumed.outcome(), "400 bad-condition");
    drop(server);
    let server = lab.serve();
    let found = server.connect_as("box").get("http://my.kv/a/b");
    assert_eq!((&*found.body, found.header("content-type")), ("kept", "text/csv"));
    let others = [
        register(&server, "other", json!({})).get("http://my.kv/a/b"),
        server.connect_as("box").get("http://other.kv/a/b"),
        server.connect_as("box").get("http://files/a/b"),
    ];
    assert_eq!(others.map(|reply| reply.status), [404; 3]);

    server.call("DELETE /containers/box", json!(null));
    assert_eq!(register(&server, "box", json!({})).get("http://my.kv/a/b").status, 404);
    eventually(|| rows(&lab, "items") + rows(&lab, "chunks") == 0, || "the erasure".into());
}

#[test]
fn of_racing_conditional_writes_none_is_lost() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = register(&server, "box", json!({}));
    assert_eq!(
        [0, 1].map(|_| put(&mut client, "my.kv/count", "If-None-Match: *\r\n", "0").outcome()),
        ["200", "412 store-conflict"]
    );
    let add_ten = || {
        let mut client = server.connect_as("box");
        let mut add = || {
            // A read fails if its value is replaced meanwhile.
            let Ok(old) = client.exchange("GET http://my.kv/count", "", b"") else {
                client = server.connect_as("box");
                return false;
            };
            let next = (old.body.parse::<u32>().unwrap() + 1).to_string();
            put(&mut client, "my.kv/count", &format!("If-Match: {}\r\n", old.header("etag")), &next)
                .status
                == 200
        };
        assert_eq!((0..10_000).filter(|_| add()).take(10).count(), 10);
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(add_ten))));
    assert_eq!(client.get("http://my.kv/count").body, "40");
    assert_eq!(
        put(&mut client, "my.kv/count", "If-Match: *\r\n", "0").outcome(),
        "400 bad-condition"
    );
    let mut delete =
        |headers| client.exchange("DELETE http://my.kv/count", headers, b"").unwrap().status;
    assert_eq!(["If-Match: \"1\"\r\n", "", ""].map(&mut delete), [412, 204, 404]);
}

#[test]
fn each_quota_refuses_a_write_that_would_exceed_it_and_keeps_existing_values() {
    let lab = Lab::new();
    let server = lab.configure("limits = { storeMb = 1, storeKeys = 3 }").serve();
    let mut client = register(&server, "box", json!({"maxBytes": 100, "maxValueBytes": 60}));
    let mut write = |url: &str, size: usize| put(&mut client, url, "", &"x".repeat(size)).outcome();
    assert_eq!(
        [write("my.kv/a", 61), write("my.kv/a", 60), write("my.kv/b", 60), write("my.kv/a", 50)],
        ["413 body-too-large", "200", "507 store-full", "200"]
    );
    assert_eq!(
        [
            write("files/a", 700_000),
            write("files/b", 700_000),
            write("files/a", 900_000),
            write("files/a", 2_000_000)
        ],
        ["200", "507 store-full", "200", "507 store-full"]
    );
    assert_eq!([write("files/b", 0), write("files/c", 0)], ["200", "507 store-full"]);
    assert_eq!(client.get("http://files/a").body.len(), 900_000);
    eventually(
        || rows(&lab, "(SELECT DISTINCT version FROM chunks)") == 2,
        || "the end of what was staged".into(),
    );

    let mut reader = register(&server, "box", json!({"readOnly": true}));
    assert_eq!(
        (put(&mut reader, "my.kv/a", "", "").status, reader.get("http://my.kv/a").body.len()),
        (405, 50)
    );
}

#[test]
fn an_upload_that_breaks_off_changes_nothing() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = register(&server, "box", json!({}));
    put(&mut client, "files/a", "", "whole");
    let begin = || {
        let mut upload = server.connect_as("box");
        upload.send_head("PUT http://files/a", "Content-Length: 2000000\r\n").unwrap();
        upload.send(&[b'x'; 1_000_000]).unwrap();
        eventually(|| rows(&lab, "chunks") > 1, || "a staged chunk".into());
        upload
    };
    drop(begin());
    eventually(|| rows(&lab, "chunks") == 1, || "the end of what was staged".into());
    let _upload = begin();
    drop(server);
    let server = lab.serve();
    assert_eq!(
        (&*server.connect_as("box").get("http://files/a").body, rows(&lab, "chunks")),
        ("whole", 1)
    );
}

#[test]
fn objects_larger_than_handler_memory_stream_and_support_ranges_and_paging() {
    let script = r#"
        head -c 24M /dev/urandom >large; url=https://files
        curl -sS -T large $url/dir/large >/dev/null; curl -sS $url/dir/large | cmp - large && echo same
        curl -sS -r 262000-600000 $url/dir/large | cmp - <(tail -c +262001 large | head -c 338001) && echo same
        curl -sS -r -5 $url/dir/large | cmp - <(tail -c 5 large) && echo same
        status -r 99999999- $url/dir/large
        curl -sSI $url/dir/large | tr -d '\r' >head; grep -i ^content-length head
        status -H "if-none-match: $(sed -n 's/^etag: //Ip' head)" $url/dir/large
        for key in dir/a dir/z dis; do curl -sS -X PUT $url/$key >/dev/null; done
        for after in '' dir/large; do get "$url/?prefix=dir/&limit=2&after=$after" | grep -oE '"(key|next)":[^,}]*' | xargs; done"#;
    Lab::new()
        .configure("limits.handlerMemoryMb = 8")
        .run(&["--handler", "objects"], script)
        .prints(&[
            "same",
            "same",
            "same",
            "416",
            "content-length: 25165824",
            "304",
            "key:dir/a key:dir/large next:dir/large",
            "key:dir/z next:null",
        ]);
}
