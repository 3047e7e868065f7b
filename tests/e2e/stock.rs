//! The stock handlers. `injectSecret` is with the secrets.

use crate::lab::Lab;

#[test]
fn allow_hosts_takes_the_same_patterns_as_the_lists() {
    let lab = Lab::new();
    let origins = [
        lab.origin("x.a.test"),
        lab.origin("203.0.113.5"),
        lab.origin("a.test"),
        lab.origin("b.test"),
    ];
    let script = "for host in X.a.test. 203.0.113.5 a.test b.test b.test:8443; do status https://$host/; done";
    let params = r#"{"allowedHostnames": ["*.A.test", "203.0.113.0/24", "b.test:8443"]}"#;
    lab.run(&["--handler", "allowHosts", "--params", params], script)
        .prints(&["200", "200", "403 host-not-allowed", "403 host-not-allowed", "200"])
        .tells("--allow a.test");
    assert_eq!(origins.map(|origin| origin.seen().len()), [1, 1, 0, 1]);
}

#[test]
fn no_http_stops_rules_by_host_too() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.configure("policy.outboundByHost.'a.test' = { handler = 'readOnly' }");
    lab.run(&["--handler", "noHttp"], "status https://a.test/").prints(&["403 no-http"]);
    assert_eq!(origin.connections(), 0);
    lab.run(&[], "status https://a.test/").prints(&["200"]);
}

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
    output.prints(&["405 read-only"; 13]).tells("outbound: readOnly: refused DELETE a.test/x\n");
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
