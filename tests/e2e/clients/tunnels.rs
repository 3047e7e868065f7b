//! SSH and PostgreSQL through tunnels, and through a real parent proxy too.

use super::{free_port, lab, prepare, server, succeeded};
use crate::lab::skip_without;

#[test]
fn ssh_reaches_its_server_through_a_parent_proxy() {
    if skip_without(&["ssh", "sshd", "tinyproxy"]) {
        return;
    }
    let (lab, port, proxy) = (lab(), free_port(), free_port());
    // The lab's user may have no shell, so the test checks only the server's key and the login.
    prepare(&lab, "for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
    lab.write("known", format!("* {}", lab.read("host.pub")));
    let options = format!(
        "-p {port} -o AuthorizedKeysFile=$PWD/user.pub -o StrictModes=no -o UsePAM=yes -o PidFile=none"
    );
    let _sshd = server(
        &lab,
        port,
        &format!("exec $(command -v sshd) -De -f /dev/null -h $PWD/host {options}"),
    );
    lab.write(
        "proxy.conf",
        format!("Listen 127.0.0.1\nPort {proxy}\nBasicAuth me pass\nLogLevel Connect\n"),
    );
    let _proxy = server(&lab, proxy, "exec tinyproxy -d -c proxy.conf >proxy.log");
    lab.configure_upstream(&format!("proxy = 'http://me:pass@127.0.0.1:{proxy}'"));

    // With a trailing dot the name does not match the hosts file, which only the proxy should use.
    let ssh = format!(
        "ssh -v -F none -i user -o BatchMode=yes -o UserKnownHostsFile=known -p {port} other.test. true 2>&1 | grep -c '^Authenticated to' || true"
    );
    lab.run(&["--allow", "other.test"], &ssh).prints(&["0"]).reports("add --tunnel");
    succeeded(lab.run(&["--tunnel", &format!("other.test:{port}")], &ssh)).prints(&["1"]);
    assert!(lab.read("proxy.log").contains(&format!("CONNECT other.test:{port}")));
}

#[test]
fn psql_queries_postgresql() {
    if skip_without(&["initdb", "psql"]) {
        return;
    }
    let (lab, port) = (lab(), free_port());
    prepare(&lab, "initdb --no-sync -A trust -U me data");
    let postgres =
        server(&lab, port, &format!("exec postgres -D data -h 127.0.0.1 -p {port} -k ''"));
    postgres.wait_for_stderr("ready to accept connections");
    lab.route("db.test:5432", ([127, 0, 0, 1], port).into());
    let query = "psql -h db.test -U me postgres -Atc 'select generate_series(1, 100000)' | wc -l";
    lab.run(&["--allow", "db.test"], query).prints(&["0"]);
    lab.run(&["--tunnel", "db.test:5432"], query).prints(&["100000"]);
    postgres.signal(rustix::process::Signal::INT);
    postgres.finish();
}
