//! Host lists, rules and denial messages.

use crate::lab::Lab;

#[test]
fn an_international_name_matches_a_rule_in_either_spelling() {
    let lab = Lab::new();
    let origin = lab.origin("xn--bcher-kva.test");
    let script = "status https://xn--bcher-kva.test/; status -H 'Host: BÜCHER.test' http://a.test/";
    lab.configure("policy = { enableInternet = true, deniedHosts = ['bücher.test'] }")
        .run(&[], script)
        .prints(&["403 host-denied"; 2]);
    assert_eq!(origin.connections(), 0);
    lab.configure("").run(&["--allow", "bücher.test"], script).prints(&["200"; 2]);
}

#[test]
fn a_request_must_name_the_host_of_its_tls_connection() {
    let lab = Lab::new();
    let (a, b) = (lab.origin("a.test"), lab.origin("b.test"));
    let script = r#"
        status --http1.1 -H 'Host: b.test' https://a.test/
        status --http2 -H 'Host: b.test' https://a.test/
        status -H 'Host: b.test' https://203.0.113.5/
        status --http1.1 --request-target https://b.test/ https://a.test/
        status --request-target http://b.test/ http://a.test/
        status --request-target https://a.test/ http://a.test/"#;
    lab.run(&["--allow", "*"], script).prints(&["421 misdirected-request"; 6]);
    assert_eq!(a.connections() + b.connections(), 0);
    lab.run(&["--allow", "*"], "get -H 'Host: A.test.:443' https://a.test/; get --request-target http://b.test/ http://b.test/").prints(&["a.test", "b.test"]);
}

#[test]
fn a_request_goes_to_its_named_host_whatever_address_the_client_dialled() {
    let lab = Lab::new();
    let (named, aimed_at) = (lab.origin("api.test"), lab.origin("203.0.113.5"));
    let script = "get --resolve api.test:443:203.0.113.5 https://api.test/; get --resolve api.test:80:203.0.113.5 http://api.test/";
    lab.run(&["--allow", "*"], script).prints(&["api.test"; 2]);
    assert_eq!((named.seen().len(), aimed_at.connections()), (2, 0));
}

#[test]
fn a_synthetic_address_stands_for_its_name() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let script = r#"ip=$(getent ahostsv4 a.test | head -n 1 | cut -d' ' -f1); status "http://$ip/"; status "https://$ip/""#;
    lab.run(&["--allow", "198.18.0.0/15"], script)
        .prints(&["403 host-not-allowed"; 2])
        .reports("--allow a.test");
    lab.run(&["--allow", "a.test"], script).prints(&["200"; 2]);
    assert_eq!(origin.seen().len(), 2);
    assert_eq!(origin.headers("host")[0], "a.test");
}

#[test]
fn a_denial_explains_itself() {
    let output = Lab::new().run(&[], "curl -si https://a.test/ | tr -d '\r'");
    let (head, body) = output.stdout.split_once("\n\n").unwrap();
    for line in [
        "HTTP/2 403",
        "content-type: application/json",
        "proxy-status: outbound; error=http_request_denied; details=\"host-not-allowed\"",
    ] {
        assert!(head.contains(line), "{head}");
    }
    let error = &serde_json::from_str::<serde_json::Value>(body).unwrap()["error"];
    assert_eq!(error["code"], "host-not-allowed");
    assert!(error["message"].as_str().unwrap().starts_with("a.test:443 is not among the hosts"));
    assert_eq!(error["requestId"].as_str().unwrap().len(), 16);
}

#[test]
fn the_flag_that_the_summary_names_allows_the_request_and_closes_nothing() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let by_host = "policy.outboundByHost.'b.test' = { handler = 'respond' }";
    for config in [
        by_host.to_owned(),
        format!("{by_host}\npolicy.allowedHosts = ['b.test']"),
        format!(
            "{by_host}\npolicy.outbound = {{ handler = 'allowHosts', params = {{ allowedHostnames = ['x.test'] }} }}"
        ),
    ] {
        let script =
            "for host in a.test:8443 a.test:8443 b.test c.test; do status https://$host/; done";
        let before = origin.seen().len();
        lab.configure(&config).run(&[], script).reports("3 requests denied:\n  a.test:8443 (host-not-allowed, 2 times): to allow it, add --allow a.test:8443\n");
        assert_eq!(origin.seen().len(), before);
        lab.run(&["--allow", "a.test:8443"], script).prints(&[
            "200",
            "200",
            "200",
            "403 host-not-allowed",
        ]);
    }
}

#[test]
fn the_allow_flag_restricts_a_handler_whatever_the_configuration_allows() {
    let lab = Lab::new();
    let (_a, b) = (lab.origin("a.test"), lab.origin("b.test"));
    let script = "status https://a.test/; status https://b.test/";
    for config in [
        "policy.outbound = { handler = 'allowHosts', params.allowedHostnames = ['a.test'] }",
        "policy.outboundByHost.'c.test'.handler = 'respond'",
        "policy.enableInternet = true",
    ] {
        lab.configure(config)
            .run(&["--allow", "a.test", "--handler", "readOnly"], script)
            .prints(&["200", "403 host-not-allowed"]);
    }
    lab.run(&["--allow", "a.test"], script).prints(&["200", "403 host-not-allowed"]);
    assert_eq!(b.connections(), 0);
    // `--secret` alone allows its hosts, and does not restrict what the configuration allows.
    lab.export("TOKEN", "value").run(&["--secret", "TOKEN@a.test"], script).prints(&["200"; 2]);
}

#[test]
fn the_summary_is_bounded_and_can_be_silenced() {
    let lab = Lab::new();
    let script = "curl -s -o /dev/null -o /dev/null 'http://h[1-300].test/' >/dev/null";
    let output = lab.run(&[], script);
    output
        .prints(&[])
        .reports("256 requests denied")
        .reports("and 236 more")
        .reports("44 more did not fit");
    assert_eq!(output.stderr.lines().count(), 23);
    assert_eq!(lab.run(&["--quiet"], script).stderr, "");
}

#[test]
fn verbose_shows_each_request_without_its_query() {
    let output = Lab::new()
        .run(&["--verbose", "--handler", "respond"], "status 'https://a.test/path?key=hidden'");
    output.reports(" GET https://a.test/path 200\n");
    assert!(!output.stderr.contains("hidden"));
}

#[test]
fn an_ambiguous_path_is_denied_by_a_binding_that_matches_paths() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.configure("policy.outbound = { handler = 'readOnly', match = { paths = ['/pub/'] } }")
        .run(&[], "for path in /pub/a /x /pub/../x /pub/%2e%2e/x; do status --path-as-is https://a.test$path; done")
        .prints(&["200", "403 host-not-allowed", "403 ambiguous-path", "403 ambiguous-path"]);
    assert_eq!(origin.targets(), ["/pub/a"]);
}
