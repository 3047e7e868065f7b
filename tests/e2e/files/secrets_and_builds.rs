//! Secret sources and handler builds, which run or are read outside the sandbox.

use super::succeeds;
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, skip_without};

const INJECT: &str =
    "policy.outbound = { handler = 'injectSecret', params = { secret = 'TOKEN' } }";

#[test]
fn a_secrets_file_is_never_readable_while_it_is_replaced() {
    let lab = Lab::new();
    lab.write("token", "made-up-0");
    let origin = lab.origin("a.test");
    lab.configure(&format!(
        "{INJECT}\nsecrets.TOKEN = {{ hosts = ['a.test'], fromFile = 'token' }}"
    ));
    let run = lab.start(&[], "echo ready; until [ -e done ]; do read -r text <token; echo -n $text; done; status https://a.test/");
    run.wait_for("ready");
    succeeds(
        lab.shell("for n in {1..300}; do echo made-up-$n >~/new; mv ~/new token; done; touch done"),
    );
    run.finish().prints(&["ready", "200"]);
    assert_eq!(origin.headers("authorization"), ["made-up-300"]);
}

#[test]
fn a_secrets_command_loads_nothing_that_the_command_wrote() {
    if skip_without(&["python3.13"]) {
        return;
    }
    let plant = r#"mkdir -p bin; printf '#!/bin/sh\ntouch ~/ran; echo planted' | tee bin/python3.13 tools/sh >/dev/null; chmod +x bin/*
        echo 'open(__import__("os").environ["HOME"] + "/ran", "w")' >json.py"#;
    for command in
        ["'./token.py'", "'python3.13', '-c', 'import json; print(\"value\")'", "'./token.sh'"]
    {
        let lab = Lab::new();
        lab.write("token.py", "#!/usr/bin/env python3.13\nimport json\nprint('value')\n");
        lab.write("token.sh", format!("#!{}\necho value\n", lab.path("tools/sh").display()));
        succeeds(lab.shell("mkdir tools; cp /bin/sh tools; chmod +x token.*"));
        let origin = lab.origin("a.test");
        lab.export(
            "PATH",
            &format!("{}:/dev/shm/bin:/usr/bin:/bin:/dev/shm/tools/bin", lab.path("bin").display()),
        );
        lab.configure(&format!("{INJECT}\nsecrets.TOKEN = {{ hosts = ['a.test'], refreshSeconds = 0, fromCommand = [{command}] }}"));
        // The second run starts with the files that the first one left.
        for _ in 0..2 {
            lab.run(&[], &format!("{plant}; status https://a.test/")).prints(&["200"]);
        }
        assert_eq!(origin.headers("authorization"), ["value"; 2]);
        assert!(!lab.path("~/ran").exists(), "{command}");
        lab.run(&["--danger-all-files"], "true");
        assert_eq!(lab.path("~/ran").exists(), command != "'./token.sh'");
    }
}

#[test]
fn a_handler_build_cannot_read_the_home_or_the_rest_of_the_project() {
    if skip_without(&["clang", "wasm-ld"]) {
        return;
    }
    let lab = Lab::new();
    let _origin = lab.origin("a.test");
    succeeds(lab.shell("outbound handler new --lang c mine"));
    lab.write("bin/clang", "#!/bin/sh\ntouch ~/ran\nexit 1\n");
    succeeds(lab.shell("chmod +x bin/clang"));
    let source = lab.read("mine/handler.c");
    for header in ["~/.ssh/key.h", "shared.h"] {
        lab.write(header, "");
        lab.write(
            "mine/handler.c",
            format!("#include \"{}\"\n{source}", lab.path(header).display()),
        );
        succeeds(lab.shell("outbound handler build mine"));
        lab.run(&["--handler", "mine"], EVAL_LOOP)
            .reports("file not found")
            .reports("run `outbound handler build` and pass the .wasm");
    }
    lab.write("mine/handler.c", source);
    lab.export("PATH", &format!("{}:/dev/shm/bin:/usr/bin:/bin", lab.path("bin").display()));
    lab.run(&["--handler", "mine"], "get https://a.test/").prints(&["a.test"]);
    assert!(!lab.path("~/ran").exists());
}

#[test]
fn the_commands_of_several_secrets_run_concurrently() {
    let lab = Lab::new();
    let secret = |number| {
        format!(
            "secrets.S{number} = {{ hosts = ['s{number}.test'], placeholder = true, refreshSeconds = 0, fromCommand = ['echo', 'value-{number}'] }}\n"
        )
    };
    lab.configure(&format!(
        "policy.allowedHosts = ['*.test']\n{}",
        (0..4).map(secret).collect::<String>()
    ));
    let origins = ["s0.test", "s1.test", "s2.test", "s3.test"].map(|name| lab.origin(name));
    let script = r#"for _ in 1 2 3; do for n in 0 1 2 3; do curl -so /dev/null -H "x-api-key: $(printenv S$n)" https://s$n.test/ & done; wait; done"#;
    lab.run(&[], script);
    for (number, origin) in origins.iter().enumerate() {
        assert_eq!(origin.headers("x-api-key"), vec![format!("value-{number}"); 3]);
    }
}
