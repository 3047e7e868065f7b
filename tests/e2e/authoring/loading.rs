//! An upload that is not a compatible handler is refused, and the error names what is missing.

use crate::lab::Lab;

/// Returns `wasm` with `from` replaced by `to`, which has the same length.
fn edited(wasm: &[u8], from: &str, to: &str) -> Vec<u8> {
    let (mut wasm, mut count) = (wasm.to_vec(), 0);
    while let Some(at) = wasm.windows(from.len()).position(|window| window == from.as_bytes()) {
        wasm[at..at + to.len()].copy_from_slice(to.as_bytes());
        count += 1;
    }
    assert!(count > 0 && from.len() == to.len());
    wasm
}

#[test]
fn an_incompatible_world_version_or_import_is_named_in_the_error() {
    let lab = Lab::with_probe();
    lab.add_guest("standard");
    let server = lab.serve();
    let [ours, standard] =
        ["probe.wasm", "standard.wasm"].map(|name| std::fs::read(lab.path(name)).unwrap());
    // A module that imports `env.system`, and a component with nothing in it.
    let plain = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x02\x0e\x01\x03env\x06system\0\0".to_vec();
    for (wasm, message) in [
        (edited(&ours, "@0.1.0", "@0.9.0"), "outbound:handler/http@0.9.0"),
        (edited(&ours, "container-id", "container-ip"), "container-ip"),
        (edited(&standard, "outgoing-handler", "overseas-handler"), "wasi:http/overseas-handler"),
        (
            edited(&standard, "incoming-handler", "upcoming-handler"),
            "it exports wasi:http/upcoming-handler@0.2",
        ),
        (plain, "`env`"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "it exports nothing"),
    ] {
        let refusal = server.send("PUT /handlers/mine", "", &wasm);
        assert!(
            refusal.status / 100 == 4 && refusal.body.contains(message),
            "{message}: {refusal:?}"
        );
    }
    assert!(!server.get("/handlers").to_string().contains("mine"));
    assert_eq!(server.send("PUT /handlers/mine", "", &ours).status, 201);
}
