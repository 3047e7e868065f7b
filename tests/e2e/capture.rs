//! All of the command's network traffic goes to the server. These addresses are dialled only inside
//! a sandbox, where they are all local.

use std::net::{TcpListener, UdpSocket};

use crate::lab::{Lab, skip_without};

#[test]
fn http_and_tls_are_recognised_on_any_port_in_both_families() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let script = r#"
        for family in -4 -6; do
            for url in http://a.test https://a.test http://a.test:443 https://a.test:80 http://a.test:22 https://a.test:65535 http://a.test:1; do
                get $family $url
            done
        done | uniq -c | xargs"#;
    lab.run(&["--allow", "a.test"], script).prints(&["14 a.test"]);
    assert_eq!(origin.seen().len(), 14);
}

#[test]
fn an_ip_address_is_checked_against_the_allow_list() {
    let lab = Lab::new();
    let (four, six) = (lab.origin("203.0.113.5"), lab.origin("2001:db8::1"));
    let script = "get https://203.0.113.5; get 'https://[2001:db8::1]'; get http://3405803781";
    lab.run(&["--allow", "203.0.114.0/24"], &script.replace("get", "status"))
        .prints(&["403 host-not-allowed"; 3])
        .reports("--allow '[2001:db8::1]:443'");
    assert_eq!(four.connections() + six.connections(), 0);
    lab.run(&["--allow", "203.0.113.9/24,2001:db8::/32"], script).prints(&[
        "203.0.113.5",
        "2001:db8::1",
        "203.0.113.5",
    ]);
}

#[test]
fn every_name_resolves_over_udp_and_tcp_at_any_nameserver() {
    if skip_without(&["dig"]) {
        return;
    }
    let script = r#"
        for server in 127.0.0.1 127.0.0.53 ::1 203.0.113.53 2001:db8::53; do
            for transport in +notcp +tcp; do
                dig +short +tries=1 $transport @$server my.kv A MY.kv AAAA my.kv TXT | xargs
            done
        done | uniq -c | xargs"#;
    Lab::new().run(&[], script).prints(&["10 198.19.0.1 fd6f:7574:626f::1:1"]);
}

#[test]
fn the_real_resolver_is_asked_only_about_allowed_names() {
    let lab = Lab::new();
    let resolver = UdpSocket::bind("127.0.0.1:53").unwrap();
    let (heard, asked) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok((length, client)) = resolver.recv_from(&mut message) {
            let _ = heard.send(message[..length].escape_ascii().to_string());
            // Turns the query into an NXDOMAIN reply.
            (message[2], message[3]) = (0x81, 0x83);
            resolver.send_to(&message[..length], client).unwrap();
        }
    });
    lab.run(&["--allow", "permitted.test"], "can getent hosts smuggled.test; status https://smuggled.test; status https://permitted.test")
        .prints(&["yes", "403 host-not-allowed", "502 dns-error"]);
    let asked: String = asked.try_iter().collect();
    assert!(asked.contains("permitted") && !asked.contains("smuggled"), "{asked}");
}

#[test]
fn other_protocols_are_refused_even_for_an_allowed_host() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let script = r#"
        raw a.test 22 'SSH-2.0-OpenSSH_9.2 Debian\r\n'
        raw a.test 443 '\x00\x00\x00\x08\x04\xd2\x16\x2f'
        raw a.test 25 ''
        raw a.test 80 'CONNECT a.test:22 HTTP/1.1\r\nHost: a.test:22\r\n\r\n'"#;
    lab.run(&["--allow", "a.test"], script)
        .prints(&["closed", "closed", "closed", "HTTP/1.1 200 OK"])
        .reports("3 requests denied")
        .reports("a.test:22 (not-http)")
        .reports("a.test:25 (not-http)");
    assert_eq!(origin.connections(), 0);
    lab.run(&["--allow", "a.test"], r"raw a.test 22 'GET / HTTP/1.0\r\n\r\n'")
        .prints(&["HTTP/1.0 200 OK"]);
}

#[test]
fn other_protocols_are_refused_inside_tls() {
    if skip_without(&["openssl"]) {
        return;
    }
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let script = r#"
        printf '*1\r\n$4\r\nPING\r\n' | openssl s_client -quiet -connect a.test:6379 2>/dev/null
        can openssl s_client -alpn postgresql -connect a.test:5432 </dev/null"#;
    lab.run(&["--allow", "a.test"], script)
        .prints(&["no"])
        .reports("a.test:6379 (not-http)")
        .reports("a.test:5432 (not-http)");
    assert_eq!(origin.connections(), 0);
    let script = r"printf 'GET / HTTP/1.0\r\n\r\n' | openssl s_client -quiet -connect a.test:6379 2>/dev/null | tail -n 1";
    lab.run(&["--allow", "a.test"], script).prints(&["a.test"]);
}

#[test]
fn sending_udp_fails_immediately() {
    let script = r#"
        send() { echo x >"/dev/udp/$1/$2"; }
        can send a.test 443; can send 203.0.113.5 123; can send 2001:db8::1 443; can send 127.0.0.1 443"#;
    Lab::new().run(&["--allow", "*"], script).prints(&["no", "no", "no", "yes"]);
}

#[test]
fn the_machines_loopback_is_unreachable() {
    let lab = Lab::new();
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    outside.set_nonblocking(true).unwrap();
    let port = outside.local_addr().unwrap().port();
    let script = format!(
        "raw 127.0.0.1 {port} x; status -H 'Host: localhost' http://a.test:{port}; status -H 'Host: 127.0.0.1' http://a.test:{port}"
    );
    lab.run(&["--allow", "*"], &script).prints(&[
        "closed",
        "403 address-not-public",
        "403 address-not-public",
    ]);
    assert!(outside.accept().is_err());
    lab.shell(&format!("exec 3<>/dev/tcp/127.0.0.1/{port}"));
    assert!(outside.accept().is_ok());
}

#[test]
fn the_containers_loopback_is_not_captured() {
    if skip_without(&["socat"]) {
        return;
    }
    let lab = Lab::new();
    let _origin = lab.origin("a.test");
    let script = r#"
        exec 4<>/dev/tcp/a.test/8080
        socat TCP6-LISTEN:8080,fork,reuseaddr,ipv6only=0 SYSTEM:'echo inside' &
        until [ "$(raw 127.0.0.1 8080 '')" = inside ]; do sleep 0.05; done
        raw ::1 8080 ''; raw app.localhost 8080 ''; raw 0.0.0.0 8080 ''
        get http://a.test:8080"#;
    lab.run(&["--allow", "a.test"], script).prints(&["inside", "inside", "inside", "a.test"]);
}

#[test]
fn the_command_cannot_undo_the_capture_rules() {
    if skip_without(&["nft", "ip", "unshare", "nsenter"]) {
        return;
    }
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let attempts = r#"
        can nft flush ruleset
        can ip route del local default table main
        can ip link set lo down
        can ip link add one type veth peer name two
        can unshare -Ur nft flush ruleset
        can nsenter -t 1 -U -n --preserve-credentials true
        can cat /proc/1/environ
        status https://a.test/"#;
    // First as a user, and then as root of a user namespace, like a container's user.
    lab.run(&[], attempts).prints(&[
        "no",
        "no",
        "no",
        "no",
        "no",
        "no",
        "no",
        "403 host-not-allowed",
    ]);
    let mut as_root = lab.command("unshare");
    as_root.args(["-Ur", "outbound"]).args(lab.outbound(&[], attempts).get_args());
    crate::lab::Running::start(&mut as_root).finish().prints(&[
        "no",
        "no",
        "no",
        "no",
        "no",
        "no",
        "no",
        "403 host-not-allowed",
    ]);
    assert_eq!(origin.connections(), 0);
    // The same commands succeed with the right privileges.
    lab.shell("can unshare -Urn nft flush ruleset; can unshare -Urn ip link set lo down")
        .prints(&["yes", "yes"]);
}

#[test]
fn capture_works_with_strict_source_checks() {
    if skip_without(&["root", "nsenter"]) {
        return;
    }
    // A new namespace inherits these settings from the machine, which no test may change. So the
    // test sets them in the sandbox's namespace, from outside, before the first request.
    let lab = Lab::new();
    let mut run =
        lab.start(&["--handler", "respond"], "echo ready; read -r; status -4 https://a.test/");
    run.wait_for("ready");
    let init = crate::process::children_of(run.pid())[0];
    let settings = "cd /proc/sys/net && echo 1 | tee ipv4/conf/{all,lo}/{src_valid_mark,rp_filter}";
    let set = std::process::Command::new("nsenter")
        .args(["-n", "-t", &init.to_string(), "bash", "-c", settings])
        .output()
        .unwrap();
    assert!(set.status.success(), "{set:?}");
    run.send_line("");
    run.finish().prints(&["ready", "200"]);
}
