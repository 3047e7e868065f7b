//! A connection reaches the destination that its client intended, however long ago the client
//! resolved the name and whichever proxy it is set to use.

use serde_json::json;

use crate::lab::script::Scripted;
use crate::lab::{Lab, git, skip_without};

const ADDRESS: &str = r#"address() { getent ahostsv4 $1 | head -n 1 | cut -d' ' -f1; }"#;
const GREET: &str =
    r#"greet() { (head -n 1 <"/dev/tcp/$1/5432") 2>/dev/null | grep . || echo closed; }"#;

fn greeter(lab: &Lab, name: &'static str) -> Scripted {
    lab.scripted(name, move |peer| {
        peer.note("opened");
        peer.send(format!("{name}\n"));
    })
}

#[test]
fn an_address_keeps_its_name_however_many_others_are_resolved() {
    if skip_without(&["getent"]) {
        return;
    }
    let lab = Lab::new();
    let (_db, _late, web) =
        (greeter(&lab, "db.test"), greeter(&lab, "late.test"), lab.origin("a.test"));
    let script = format!(
        r#"{ADDRESS}; {GREET}; first=$(address db.test)
        getent ahostsv4 $(seq -f n%g.test 16400) >/dev/null
        greet $first; greet late.test; greet n16400.test
        get https://a.test/; status http://$(address a.test)/"#
    );
    let output =
        lab.run(&["--tunnel", "db.test:5432,late.test:5432", "--allow", "a.test"], &script);
    output
        .prints(&["db.test", "late.test", "closed", "a.test", "421 misdirected-request"])
        .reports("resolve the name again");
    assert!(!output.stderr.contains("--tunnel") && web.seen().len() == 1, "{output:?}");
}

#[test]
fn an_address_keeps_its_name_across_a_crash_just_after_it_was_assigned() {
    let lab = Lab::new();
    let (_db, other) = (greeter(&lab, "db.test"), greeter(&lab, "other.test"));
    let server = lab.serve();
    server.call("PUT /containers/box", json!({"policy": {"tunnels": ["*.test:5432"]}}));
    let mut run = lab.join("box", &[]);
    let first = run.ask(&format!("{ADDRESS}; {GREET}; address db.test"));
    drop(server);
    let _server = lab.serve();
    run.wait_for_stderr("the server is back");
    assert_ne!(run.ask("address other.test"), first);
    assert_eq!(run.ask(&format!("greet {first}")), "db.test");
    assert!(other.notes().is_empty());
}

#[test]
fn a_client_that_is_set_to_use_a_proxy_works_under_the_policy() {
    let lab = Lab::new();
    let [allowed, denied, proxy] = ["a.test", "b.test", "proxy.test"].map(|name| lab.origin(name));
    let _db = greeter(&lab, "db.test");
    let script = r#"
        for proxy in http://me:password@proxy.test:3128 https://proxy.test:3129; do
            export http_proxy=$proxy HTTPS_PROXY=$proxy
            for scheme in http https; do
                get --proxy-cacert $OUTBOUND_CA_FILE $scheme://a.test/
                status --proxy-cacert $OUTBOUND_CA_FILE --suppress-connect-headers $scheme://b.test/
            done
        done
        exec 3<>/dev/tcp/proxy.test/3128; printf 'CONNECT db.test:5432 HTTP/1.1\r\n\r\n' >&3; tail -n 1 <&3"#;
    let output = lab.run(&["--allow", "a.test:80,a.test:443", "--tunnel", "db.test:5432"], script);
    let expected = [&["a.test", "403 host-not-allowed"].repeat(4)[..], &["db.test"]].concat();
    output.prints(&expected).reports("add --allow b.test:443\n");
    assert!(!output.stderr.contains("proxy.test"), "{output:?}");
    assert_eq!(allowed.headers("proxy-authorization"), [""; 4]);
    assert_eq!(denied.connections() + proxy.connections(), 0);
}

#[test]
fn git_pushes_with_a_proxy_in_its_settings() {
    if skip_without(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let origin = git::serve(&lab, "git.test");
    let script = "git() { command git -c http.proxy=http://proxy.test:3128 -c user.name=a -c user.email=a@a.test \"$@\"; }
        git clone -q https://me:real-git-token@git.test/project.git work && cd work &&
        git commit -qm one --allow-empty && git push -q origin HEAD:main && echo pushed";
    let output = lab.run(&[], script);
    output.prints(&[]).reports("add --allow git.test:443\n");
    assert!(!output.stderr.contains("--tunnel") && origin.connections() == 0, "{output:?}");
    lab.run(&["--allow", "git.test"], script).prints(&["pushed"]);
}

#[test]
fn no_hint_suggests_a_tunnel_to_a_proxy() {
    let script = r#"
        can curl -x socks5h://five.test:1080 http://a.test/; can curl -x socks4a://four.test:1080 http://a.test/
        status -x http://early.test:3128 http://a.test/; raw early.test 3128 ''
        exec 3<>/dev/tcp/first.test/3128
        printf 'CONNECT second.test:3128 HTTP/1.1\r\n\r\nCONNECT a.test:443 HTTP/1.1\r\nConnection: close\r\n\r\n' >&3
        grep -o '^HTTP/1.1 [0-9]*' <&3"#;
    let output = Lab::new().run(&[], script);
    output.prints(&["no", "no", "403 host-not-allowed", "closed", "HTTP/1.1 200", "HTTP/1.1 403"]);
    assert_eq!(
        output.stderr.matches("remove the program's proxy setting").count(),
        4,
        "{output:?}"
    );
    assert!(!output.stderr.contains("--tunnel"), "{output:?}");
}
