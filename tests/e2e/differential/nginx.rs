//! curl against a real nginx, directly and through the server.

use std::net::{TcpListener, TcpStream};

use crate::lab::origin::certify;
use crate::lab::{Lab, Running, eventually, skip_without};

const HOSTS: [&str; 3] = ["one.test", "two.test", "old.test"];

/// Answers with the request's target. `one.test` speaks HTTP/1.1, `two.test` HTTP/2, and `old.test`
/// only TLS 1.2 with CBC. Each connection ends after 20 requests.
struct Nginx {
    _process: Running,
    /// The flags with which curl reaches it directly.
    direct: String,
}

impl Nginx {
    fn start(lab: &Lab) -> Option<Self> {
        if skip_without(&["nginx"]) {
            return None;
        }
        let (certificate, key) = certify(&HOSTS);
        lab.write("nginx.pem", certificate.pem() + &key.serialize_pem());
        let addresses = HOSTS
            .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|it| it.local_addr().unwrap());
        let [one, two, old] = addresses;
        lab.write("nginx.conf", format!(
            r#"daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
            http {{
                access_log off; keepalive_requests 20; ssl_certificate nginx.pem; ssl_certificate_key nginx.pem;
                client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
                server {{ listen {one} ssl; listen {two} ssl http2; return 200 "$request_uri\n"; }}
                server {{ listen {old} ssl; ssl_protocols TLSv1.2; ssl_ciphers ECDHE-ECDSA-AES128-SHA256; return 200 old; }}
            }}"#
        ));
        let process = Running::start(lab.command("nginx").args([
            "-p",
            ".",
            "-e",
            "stderr",
            "-c",
            "nginx.conf",
        ]));
        eventually(|| TcpStream::connect(old).is_ok(), || "nginx to listen".into());
        let mut direct = "--cacert origins.pem".to_owned();
        for (host, address) in HOSTS.into_iter().zip(addresses) {
            lab.route(host, address);
            direct += &format!(" --connect-to {host}:443:{address}");
        }
        Some(Self { _process: process, direct })
    }
}

#[test]
fn every_byte_that_curl_puts_in_a_target_arrives_as_it_does_directly() {
    let lab = Lab::with_probe();
    let Some(nginx) = Nginx::start(&lab) else { return };
    let mut urls = Vec::new();
    for start in ["one.test/a", "one.test/?q=", "two.test/a", "two.test/?q="] {
        // curl refuses control characters and spaces, and a lone `%` gets 400 from nginx.
        for byte in (b'!'..=0xff).filter(|byte| !b"%\x7f".contains(byte)) {
            let escape = if b"\"\\".contains(&byte) { "\\" } else { "" };
            urls.extend(
                [format!("url = \"https://{start}{escape}").as_bytes(), &[byte], b"z\"\n"].concat(),
            );
        }
    }
    lab.write("urls", urls);
    lab.shell(&format!("curl -sSg {} -K urls >direct; grep -ac '^/' direct", nginx.direct))
        .prints(&["884"]);
    let script = "for version in --http1.1 --http2; do curl -sSg --cacert $OUTBOUND_CA_FILE $version -K urls | cmp - direct && echo same; done";
    lab.run(&["--handler", "probe.wasm"], script).prints(&["same"; 2]);
    lab.run(&["--allow", "one.test"], "status 'https://two.test/?q=stars:>100'")
        .prints(&["403 host-not-allowed"]);
}

#[test]
fn no_request_of_a_burst_is_lost_to_goaway() {
    let lab = Lab::new();
    let Some(_nginx) = Nginx::start(&lab) else { return };
    let script = "for body in '' '-d body'; do
        for _ in 1 2; do curl -sS --no-progress-meter --cacert $OUTBOUND_CA_FILE $body --parallel --parallel-max 250 'https://two.test/[1-250]' >>got & done; wait
        grep -c '^/' got; rm got; done";
    lab.run(&["--allow", "two.test"], script).prints(&["500"; 2]);
}

#[test]
fn an_origin_with_only_old_ciphers_is_reached_by_following_the_hint() {
    let lab = Lab::new();
    let Some(_nginx) = Nginx::start(&lab) else { return };
    lab.run(&["--allow", "old.test"], "status https://old.test/")
        .prints(&["502 upstream-tls"])
        .reports("add --tunnel old.test:443");
    lab.run(
        &["--tunnel", "old.test:443"],
        "get --cacert origins.pem https://old.test/; status https://one.test/",
    )
    .prints(&["old", "403 host-not-allowed"]);
}
