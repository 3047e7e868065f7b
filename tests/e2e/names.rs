//! DNS under real `resolv.conf` files, and what reaches the real resolver.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::mpsc::{Receiver, channel};

use simple_dns::rdata::{RData, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::lab::{Lab, Output, Running, skip_without};

const LAPTOP: &str = "search corp.test lan.test";
const PODMAN: &str = "search dns.podman";
const POD: &str = "search ns.svc.cluster.test svc.cluster.test cluster.test\noptions ndots:5";
const GREET: &str =
    r#"greet() { (head -n 1 <"/dev/tcp/$1/$2") 2>/dev/null | grep . || echo closed; }; "#;

/// Gives the lab a resolver that knows only `names`, with the loopback address, 30 SRV records and
/// a TXT record for each. Returns the names that it is asked about, with their types unless those are addresses.
fn start_resolver(lab: &Lab, names: &'static [&str]) -> Receiver<String> {
    let (socket, (note, asked)) = (UdpSocket::bind("127.0.0.1:0").unwrap(), channel());
    let address = socket.local_addr().unwrap();
    lab.configure_upstream(&format!("nameservers = ['{address}']\nallowPrivate = ['127.0.0.1']"));
    std::thread::spawn(move || {
        let mut bytes = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut bytes) {
            let query = Packet::parse(&bytes[..length]).unwrap();
            let (question, mut answer) =
                (query.questions[0].clone(), Packet::new_reply(query.id()));
            answer.set_flags(PacketFlag::RECURSION_AVAILABLE);
            let name = question.qname.to_string();
            let server = |port| {
                RData::SRV(SRV {
                    priority: 0,
                    weight: 0,
                    port,
                    target: Name::new_unchecked("a.db.test"),
                })
            };
            let (kind, records) = match question.qtype {
                QTYPE::TYPE(TYPE::A) => ("", vec![RData::A(Ipv4Addr::LOCALHOST.into())]),
                QTYPE::TYPE(TYPE::SRV) => (" SRV", (1..=30).map(server).collect()),
                QTYPE::TYPE(TYPE::TXT) => {
                    (" TXT", vec![RData::TXT(TXT::new().with_string("a=b").unwrap())])
                }
                _ => ("", Vec::new()),
            };
            if !records.is_empty() {
                let _ = note.send(format!("{name}{kind}"));
            }
            match names.contains(&&*name) {
                true => {
                    answer.answers.extend(records.into_iter().map(|data| {
                        ResourceRecord::new(question.qname.clone(), CLASS::IN, 300, data)
                    }))
                }
                false => *answer.rcode_mut() = RCODE::NameError,
            }
            answer.questions.push(question);
            socket.send_to(&answer.build_bytes_vec_compressed().unwrap(), client).unwrap();
        }
    });
    asked
}

/// Runs a script under `outbound run` on a machine with these `settings` in its `resolv.conf`.
fn run_with(lab: &Lab, settings: &str, flags: &[&str], script: &str) -> Output {
    lab.write("resolv.conf", format!("nameserver 127.0.0.1\n{settings}\n"));
    lab.write_config();
    let inner = lab
        .outbound(&[&["--config", "outbound.toml"], flags].concat(), &format!("{GREET}{script}"));
    let mut command = lab.command("unshare");
    command.args([
        "-Urm",
        "sh",
        "-c",
        "mount --bind resolv.conf /etc/resolv.conf && exec outbound \"$@\"",
        "-",
    ]);
    Running::start(command.args(inner.get_args())).finish()
}

#[test]
fn a_name_is_resolved_once_and_only_if_it_is_allowed() {
    let lab = Lab::new();
    let asked = start_resolver(&lab, &["a_b.test"]);
    let origin = lab.answering("unused.test", "HTTP/1.1 204 None\r\nConnection: close\r\n\r\n");
    let script = format!(
        "for host in a_b a_b denied none; do status http://$host.test:{}/; done",
        origin.address.port()
    );
    lab.run(&["--allow", "a_b.test,none.test"], &script).prints(&[
        "204",
        "204",
        "403 host-not-allowed",
        "502 dns-error",
    ]);
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), ["a_b.test", "none.test"]);
}

#[test]
fn a_search_list_does_not_change_where_a_name_leads() {
    for settings in [LAPTOP, PODMAN, POD] {
        let lab = Lab::new();
        let (asked, web) = (start_resolver(&lab, &[]), lab.origin("web.test"));
        let _origins = ["db", "db.test"]
            .map(|name| lab.scripted(name, move |peer| _ = peer.send(format!("{name}\n"))));
        let script = "greet db 5432; greet db.test 5432; greet else.test 5432; get https://web.test/
            status https://denied.test/; raw web.test 80 'GET / HTTP/1.0\\r\\n\\r\\n'; getent ahostsv4 app.localhost | head -n 1 | cut -d' ' -f1";
        run_with(
            &lab,
            settings,
            &["--allow", "web.test", "--tunnel", "db:5432,db.test:5432"],
            script,
        )
        .prints(&[
            "db",
            "db.test",
            "closed",
            "web.test",
            "403 host-not-allowed",
            "HTTP/1.0 200 OK",
            "127.0.0.1",
        ])
        .reports("--tunnel else.test:5432");
        assert_eq!((asked.try_iter().count(), web.seen().len()), (0, 2), "{settings}");
    }
}

#[test]
fn a_short_name_leads_to_the_first_allowed_name_of_the_search_list_that_exists() {
    let lab = Lab::new();
    let asked = start_resolver(&lab, &["db.ns.svc.cluster.test", "db.prod.svc.cluster.test"]);
    let origin = lab.scripted("unused.test", |peer| _ = peer.send("greeting\n"));
    let (port, _web) = (origin.address.port(), lab.origin("web.test"));
    let script = format!(
        "greet db {port}; greet db.prod {port}; greet db.ns.svc.cluster.test {port}; get https://web.test/"
    );
    let output =
        run_with(&lab, POD, &["--allow", "web.test", "--tunnel", "*.svc.cluster.test"], &script);
    output.prints(&["greeting", "greeting", "greeting", "web.test"]);
    assert!(!output.stderr.contains("failed"), "{}", output.stderr);
    assert_eq!(
        asked.try_iter().collect::<Vec<_>>(),
        ["db.ns.svc.cluster.test", "db.prod.ns.svc.cluster.test", "db.prod.svc.cluster.test"]
    );
}

#[test]
fn a_short_name_in_the_policy_is_resolved_with_the_search_list() {
    let lab = Lab::new();
    let _asked = start_resolver(&lab, &["db.lan.test"]);
    let port = lab.scripted("unused.test", |peer| _ = peer.send("greeting\n")).address.port();
    run_with(&lab, LAPTOP, &["--tunnel", "db"], &format!("greet db {port}")).prints(&["greeting"]);
}

#[test]
fn a_name_in_one_search_domain_never_leads_to_another() {
    let lab = Lab::new();
    let origin = lab.scripted("db.lan.test", |peer| {
        peer.note("opened");
        peer.send("greeting\n");
    });
    run_with(
        &lab,
        LAPTOP,
        &["--tunnel", "db.lan.test:5432"],
        "greet db.corp.test 5432; greet db 5432",
    )
    .prints(&["closed", "greeting"]);
    assert_eq!(origin.notes(), ["opened"]);
}

#[test]
fn a_tunnel_works_under_a_search_list_that_the_server_cannot_read() {
    let lab = Lab::new();
    let _origin = lab.scripted("db.test", |peer| _ = peer.send("greeting\n"));
    let script = format!(
        "export LOCALDOMAIN='a.test b.test' RES_OPTIONS=ndots:5; bash -c '{GREET} greet db.test 5432'"
    );
    lab.run(&["--tunnel", "db.test:5432"], &script).prints(&["greeting"]);
}

#[test]
fn srv_and_txt_records_are_looked_up_only_where_a_connection_would_be_allowed() {
    if skip_without(&["dig"]) {
        return;
    }
    let lab = Lab::with_probe();
    let asked = start_resolver(&lab, &["_mongodb._tcp.seed.db.test", "seed.db.test"]);
    let script = "dig +short +search _mongodb._tcp.seed.db.test SRV | grep -c a.db.test; dig +short +search seed.db.test TXT
        dig _http._tcp.else.test SRV seed.db.test TYPE65280 seed.db.test HTTPS | grep -c 'status: NOERROR'";
    let deny = "handlers.probe.file = 'probe.wasm'\npolicy.guards = [{ handler = 'probe', params = { do = 'deny', arg = 'no' } }]";
    lab.configure(deny)
        .run(&["--tunnel", "*.db.test:27017"], script)
        .prints(&["0", "3"])
        .reports("probed");
    lab.configure("")
        .run(&["--tunnel", "a.db.test:27017"], script)
        .prints(&["0", "3"])
        .reports("--allow seed.db.test");
    lab.run(&["--handler", "respond"], script)
        .prints(&["0", "3"])
        .reports("add --tunnel seed.db.test:PORT");
    assert_eq!(asked.try_iter().count(), 0);
    for flags in [
        &["--tunnel", "*.db.test:27017"][..],
        &["--allow", "seed.db.test"],
        &["--handler", "respond", "--tunnel", "seed.db.test:27017"],
    ] {
        run_with(&lab, POD, flags, script).prints(&["30", "\"a=b\"", "3"]);
        assert_eq!(
            asked.try_iter().collect::<Vec<_>>(),
            ["_mongodb._tcp.seed.db.test SRV", "seed.db.test TXT"]
        );
    }
}

#[test]
fn the_synthetic_ranges_can_be_public_ones() {
    let lab = Lab::new();
    let _origin = lab.scripted("db.test", |peer| _ = peer.send("greeting\n"));
    lab.configure("dns = { ipv4Range = '11.255.0.0/16', ipv6Range = '3f00:1::/48' }");
    let script = format!(
        "{GREET} getent ahosts db.test | cut -d' ' -f1 | sort -u; greet 11.255.0.1 1; greet 3f00:1::1:1 1"
    );
    lab.run(&["--tunnel", "db.test"], &script).prints(&[
        "11.255.0.1",
        "3f00:1::1:1",
        "greeting",
        "greeting",
    ]);
    for (range, why) in [("10.0.0.0/8", "is a private range"), ("11.255.0.0/24", "/16 or larger")] {
        lab.configure(&format!("dns.ipv4Range = '{range}'")).run(&[], "true").reports(why);
    }
}
