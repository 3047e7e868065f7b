//! Reads the file of a manifest.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use outbound_policy::Place;
use outbound_policy::config::{decode_text, in_plain_words};

use crate::jobs::Manifest;

pub fn read(path: &Path) -> Result<Manifest> {
    let (mut bytes, name) = (Vec::new(), path.display());
    match path == "-" {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    }
    .with_context(|| format!("{name} cannot be read"))?;
    let text = decode_text(&bytes)
        .map_err(|line| anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8"))?;
    let manifest = parse(&text).map_err(|(line, why)| {
        anyhow!("{name}{}: {why}", line.map(|line| format!(":{line}")).unwrap_or_default())
    })?;
    manifest.check().map_err(|invalid| anyhow!("{name}: {invalid}{}", mend(&text)))?;
    Ok(manifest)
}

/// The error has the line, where that is known.
fn parse(text: &str) -> Result<Manifest, (Option<u64>, String)> {
    let mut place = Place::default();
    // Or `no` and `on` would be booleans.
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
            format!("{}{}", place.invalid(in_words(message)), mend(text)),
        )
    })
}

fn in_words(message: &str) -> String {
    // This parser does not quote the keys that it expected.
    match message.split_once(", expected one of ").filter(|_| message.starts_with("unknown field"))
    {
        Some((wrong, known)) => in_plain_words(&format!(
            "{wrong}, expected `{}`",
            known.replace('`', "").replace(", ", "`, `")
        )),
        None => in_plain_words(message)
            .replace("expected sequence start", "expected a list in [brackets]")
            .replace("expected mapping start", "expected keys with values")
            .replace("invalid u32", "expected a whole number")
            .replace("invalid f64", "expected a number")
            .replace("invalid floating point", "expected a number")
            .replace(", set DuplicateKeyPolicy in Options if acceptable", "; keep one"),
    }
}

/// For what a chat or a word processor has done to the text.
fn mend(text: &str) -> &'static str {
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
