//! Download tools, and the HTTP clients of several languages.

use super::{PYTHON, lab, prepare, run, site};
use crate::lab::skip_without;

#[track_caller]
fn prints(needs: &[&str], script: &str, lines: &[&str]) {
    if skip_without(needs) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    run(&lab, script).prints(lines);
}

#[test]
fn the_test_site_refuses_a_request_without_the_secret() {
    let lab = lab();
    let _site = site(&lab);
    lab.run(&["--allow", "a.test"], "status https://a.test/hello").prints(&["401"]);
}

#[test]
fn curl_downloads_and_uploads() {
    prints(&[], "get https://a.test/hello; get -d sent https://a.test/echo", &["hello", "sent"]);
}

#[test]
fn wget_downloads() {
    prints(&["wget"], "wget https://a.test/hello; cat hello", &["hello"]);
}

#[test]
fn python_fetches_with_urllib_requests_and_httpx() {
    prints(&[PYTHON], "python3.13 fetch.py", &["hello", "sent", "data: event"]);
}

#[test]
fn node_fetches() {
    prints(&["node"], "node fetch.mjs", &["hello", "sent", "data: event"]);
}

#[test]
fn go_fetches() {
    prints(&["go"], "go run fetch.go", &["HTTP/2.0 hello", "HTTP/2.0 sent"]);
}

const FROM_JAVA: [&str; 2] = ["hello", "HTTP_2 sent"];

#[test]
fn java_fetches_with_both_of_its_clients() {
    prints(&["javac"], "java -XX:-UsePerfData Fetch.java", &FROM_JAVA);
}

#[test]
fn a_jdk_with_its_own_trust_store_fetches_and_keeps_the_users_options() {
    if skip_without(&["javac", "keytool"]) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    // Copies the JDK, like one that Gradle downloads. A JVM finds its home from the real paths of
    // the files that are copied.
    let script = r#"
        home=$(dirname "$(dirname "$(realpath "$(command -v javac)")")")
        mkdir jdk; cp -rs "$home"/{bin,conf,lib} jdk
        for file in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination "$home/$file" "jdk/$file"; done
        rm jdk/lib/security/cacerts
        keytool -importcert -noprompt -file origins.pem -keystore jdk/lib/security/cacerts -storepass another"#;
    prepare(&lab, script);
    let own = "-Dkept=yes -Djavax.net.ssl.trustStore=jdk/lib/security/cacerts -Djavax.net.ssl.trustStorePassword=another";
    lab.export("JAVA_TOOL_OPTIONS", own);
    let script = "
        can env -u JAVA_TOOL_OPTIONS jdk/bin/java -XX:-UsePerfData Fetch.java
        jdk/bin/java -XX:-UsePerfData -XshowSettings:properties Fetch.java";
    run(&lab, script).prints(&["no", FROM_JAVA[0], FROM_JAVA[1]]).reports("kept = yes");
}

#[test]
fn the_system_jdk_needs_no_environment_variable() {
    prints(&["javac"], "env -i /usr/bin/java -XX:-UsePerfData Fetch.java", &FROM_JAVA);
}
