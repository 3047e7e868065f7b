//! The stock handlers. The tests of `injectSecret` are in `secrets.rs`.

use crate::lab::Lab;

#[test]
fn read_only_lets_nothing_through_that_could_write() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let writes = r#"
        git='Content-Type: application/x-git-upload-pack-request'
        for method in POST PUT PATCH DELETE PURGE; do status -X $method 'https://a.test/x?key=hidden'; done
        status -H 'X-HTTP-Method-Override: DELETE' https://a.test/
        status --http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' https://a.test/
        status 'https://a.test/?_method=DELETE'
        status -d x -H "$git" https://a.test/r/git-upload-pack
        status -d '0032want x' https://a.test/r/git-upload-pack
        status -d '0032want x' -H "$git" 'https://a.test/write?/git-upload-pack'
        status -d '0032want x' -H "$git" 'https://a.test/write;/git-upload-pack'
        status -d '0032want x' -H "$git" --path-as-is https://a.test/a/../git-upload-pack"#;
    let output = lab.run(&["--handler", "readOnly"], writes);
    output.prints(&["405 read-only"; 13]).reports("outbound: readOnly: refused DELETE a.test/x\n");
    assert!(origin.connections() == 0 && !output.stderr.contains("hidden"));

    let reads = "status https://a.test/; status -I https://a.test/; status -X OPTIONS https://a.test/; curl -si -d x https://a.test/ | tr -d '\r' | grep ^allow";
    lab.run(&["--handler", "readOnly"], reads).prints(&[
        "200",
        "200",
        "200",
        "allow: GET, HEAD, OPTIONS",
    ]);
    lab.run(&["--allow", "a.test"], writes).prints(&["200"; 13]);
}

#[test]
fn respond_gives_its_status_headers_and_body() {
    let params = r#"{"status": 418, "headers": {"Content-Type": "application/json", "x-a": "b"}, "body": "{}"}"#;
    let script = r#"
        get -w ' %{http_code} %{content_type}' http://any.where/
        for version in --http1.1 --http2; do curl -sSI $version https://any.where/ | tr -d '\r' | grep -iE '^(x-a|content-length)' | sort | xargs; done"#;
    Lab::new().run(&["--handler", "respond", "--params", params], script).prints(&[
        "{} 418 application/json",
        "content-length: 2 x-a: b",
        "content-length: 2 x-a: b",
    ]);
}

#[test]
fn a_status_that_has_no_body_is_sent_without_one() {
    let script = "get --http1.1 -w '%{http_code}' https://a.test/; get --http2 -w '%{http_code}' https://a.test/";
    Lab::new()
        .run(&["--handler", "respond", "--params", r#"{"status": 204, "body": "stray"}"#], script)
        .prints(&["204"; 2]);
}
