//! Reads a job's manifest file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use outbound_control::jobs::Manifest;
use outbound_policy::Place;
use outbound_policy::config::{decode_text, reword_serde_error};

pub fn read(path: &Path) -> Result<Manifest> {
    let (mut bytes, name) = (Vec::new(), path.display());
    match path == "-" {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    }
    .with_context(|| format!("{name} cannot be read"))?;
    let text = decode_text(&bytes)
        .map_err(|error| anyhow!("{name}:{}: this {error}; save the file as UTF-8", error.line))?;
    let manifest = parse(&text).map_err(|(line, why)| {
        anyhow!("{name}{}: {why}", line.map(|line| format!(":{line}")).unwrap_or_default())
    })?;
    manifest.check().map_err(|invalid| anyhow!("{name}: {invalid}{}", paste_hint(&text)))?;
    Ok(manifest)
}

/// The error includes the line number, if it is known.
fn parse(text: &str) -> Result<Manifest, (Option<u64>, String)> {
    let mut place = Place::default();
    // Without `strict_booleans`, `no` and `on` would be booleans.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |document| {
        serde_path_to_error::deserialize(document).map_err(|error| {
            place = error.path().into();
            error.into_inner()
        })
    });
    parsed.map_err(|error| {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        (
            error.location().map(|location| location.line()),
            format!("{}{}", place.invalid(plain_message(message)), paste_hint(text)),
        )
    })
}

fn plain_message(message: &str) -> String {
    // This parser does not quote the keys that it expected.
    match message.split_once(", expected one of ").filter(|_| message.starts_with("unknown field"))
    {
        Some((wrong, known)) => reword_serde_error(&format!(
            "{wrong}, expected `{}`",
            known.replace('`', "").replace(", ", "`, `")
        )),
        None => reword_serde_error(message)
            .replace("expected sequence start", "expected a list in [brackets]")
            .replace("expected mapping start", "expected keys with values")
            .replace("invalid u32", "expected a whole number")
            .replace("invalid f64", "expected a number")
            .replace("invalid floating point", "expected a number")
            .replace(", set DuplicateKeyPolicy in Options if acceptable", "; keep one"),
    }
}

/// A hint for text that was pasted from a chat or a word processor.
fn paste_hint(text: &str) -> &'static str {
    if text.lines().any(|line| line.starts_with("```")) {
        "; remove the code fence"
    } else if text.contains(['“', '”', '‘', '’']) {
        "; the file has curly quotes, so use straight ones"
    } else if text.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "; the file has a space that is not an ordinary one"
    } else {
        ""
    }
}
