//! `handler new`, `handler build`, and passing source code instead of a `.wasm`. The tests use C,
//! because its toolchain needs no download.

use serde_json::json;

use crate::lab::{Lab, skip_without};

#[test]
fn run_and_put_build_a_source_and_rebuild_it_when_it_changes() {
    if skip_without(&["clang", "wasm-ld"]) {
        return;
    }
    let lab = Lab::new();
    let (origin, server) = (lab.origin("a.test"), lab.serve());
    lab.shell("outbound handler new --lang c mine; outbound handler test mine").reports("1 passed");
    let script = "get https://a.test/; can touch mine/handler.c";
    for source in ["mine", "mine/handler.c"] {
        lab.run(&["--handler", source], script).prints(&["a.test", "no"]);
    }
    lab.shell("outbound handler put mine mine --state-dir state >/dev/null && cd mine && outbound handler build && ls *.wasm").prints(&["mine.wasm"]);
    assert_eq!(
        server
            .register("box", json!({"policy": {"outbound": {"handler": "mine"}}}))
            .get("http://a.test/")
            .body,
        "a.test"
    );

    lab.write("mine/handler.c", lab.read("mine/handler.c") + "\nint mistake = ;\n");
    let output = lab.run(&["--handler", "mine"], script);
    assert_eq!(
        output.prints(&[]).reports("handler.c:").reports("the handler was not built").status.code(),
        Some(125)
    );
    assert_eq!(origin.seen().len(), 3);
}

#[test]
fn errors_name_the_missing_or_conflicting_file_or_tool() {
    let lab = Lab::new();
    lab.write("both/handler.py", "");
    lab.write("both/handler.c", "");
    lab.write("notes/todo.txt", "");
    for (script, message) in [
        ("outbound handler new --lang js notes", "notes is not empty"),
        ("outbound handler build notes", "notes has none of src/lib.rs, handler.ts"),
        ("outbound handler build notes/todo.txt", "is not a handler's source"),
        ("outbound handler build both", "has both handler.py and handler.c"),
        ("outbound handler build absent.js", "absent.js cannot be read"),
        ("outbound handler test notes", "scenarios.toml cannot be read"),
        (
            "outbound handler new --lang js js; PATH=/dev/shm/bin outbound handler build js",
            "node is not on the PATH; to build this handler, install Node.js 20",
        ),
        (
            "outbound handler new --lang python py; PATH=/dev/shm/bin outbound handler build py",
            "install Python 3.10",
        ),
        (
            "outbound handler new --lang rust rs; PATH=/dev/shm/bin outbound handler build rs",
            "install Rust 1.95",
        ),
    ] {
        assert_eq!(lab.shell(script).reports(message).status.code(), Some(1), "{script}");
    }
    assert_eq!(lab.shell("ls notes").stdout, "todo.txt\n");
}
