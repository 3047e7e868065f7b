//! `include_dir!` does not tell cargo what it has read.

fn main() {
    for embedded in ["console", "kits"] {
        println!("cargo::rerun-if-changed={embedded}");
    }
}
