//! Package managers, configured only with the URL of their registry.

use serde_json::json;

use super::{PYTHON, lab, prepare, run, site};
use crate::lab::{Lab, skip_without};

#[test]
fn npm_installs_a_scoped_package() {
    if skip_without(&["npm"]) {
        return;
    }
    let lab = lab();
    let site = site(&lab);
    let mut manifest = json!({"name": "@lab/greeting", "version": "1.0.0"});
    lab.write("package/package.json", manifest.to_string());
    lab.write("package/index.js", "module.exports = 'installed';");
    prepare(&lab, "tar -czf site/greeting.tgz package; sha1sum site/greeting.tgz >sum");
    manifest["dist"] =
        json!({"tarball": "https://a.test/greeting.tgz", "shasum": lab.read("sum")[..40]});
    let versions = json!({"name": "@lab/greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}});
    lab.write("site/@lab%2fgreeting", versions.to_string());
    lab.write("package.json", "{}");
    lab.export("npm_config_registry", "https://a.test/");
    run(&lab, r#"npm install @lab/greeting >&2; node -p 'require("@lab/greeting")'"#)
        .prints(&["installed"]);
    assert!(site.targets().contains(&"/@lab%2fgreeting".to_owned()));
}

fn publish_wheel(lab: &Lab) {
    const WHEEL: &str = "greeting-1.0-py3-none-any.whl";
    lab.write("wheel/greeting.py", "print('installed')");
    for (name, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", "greeting.py,,\n"),
    ] {
        lab.write(&format!("wheel/greeting-1.0.dist-info/{name}"), content);
    }
    let link = format!("<!doctype html><a href='/{WHEEL}'>{WHEEL}</a>");
    lab.write("site/simple/greeting/index.html", link);
    prepare(lab, &format!("python3.13 -m zipfile -c site/{WHEEL} wheel/*"));
}

#[test]
fn pip_installs_a_wheel() {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    publish_wheel(&lab);
    lab.export("PIP_INDEX_URL", "https://a.test/simple");
    run(&lab, "python3.13 -m pip install --user greeting >&2; python3.13 -m greeting")
        .prints(&["installed"]);
}

#[test]
fn uv_installs_a_wheel() {
    if skip_without(&[PYTHON, "uv"]) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    publish_wheel(&lab);
    lab.export("UV_DEFAULT_INDEX", "https://a.test/simple");
    run(&lab, "uv venv --python 3.13; uv pip install greeting; .venv/bin/python -m greeting")
        .prints(&["installed"]);
}

#[test]
fn cargo_fetches_from_a_sparse_registry() {
    if skip_without(&["cargo", "rustc"]) {
        return;
    }
    let lab = lab();
    let _site = site(&lab);
    lab.write("greeting-1.0.0/Cargo.toml", "package = { name = 'greeting', version = '1.0.0' }");
    lab.write("greeting-1.0.0/src/lib.rs", "// fetched");
    prepare(&lab, "tar -czf site/greeting.crate greeting-1.0.0; sha256sum site/*.crate >sum");
    let entry = json!({"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": lab.read("sum")[..64]});
    lab.write("site/gr/ee/greeting", entry.to_string());
    lab.write("site/config.json", json!({"dl": "https://a.test/{crate}.crate"}).to_string());
    lab.export("CARGO_REGISTRIES_LAB_INDEX", "sparse+https://a.test/");
    let script = "
        cargo new --vcs none app; cd app
        cargo add --registry lab greeting; cargo fetch
        cat ~/.cargo/registry/src/*/greeting-1.0.0/src/lib.rs";
    run(&lab, script).prints(&["// fetched"]);
}
