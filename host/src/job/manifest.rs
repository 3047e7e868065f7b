//! Reads a job's manifest file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use outbound_control::jobs::Manifest;
use outbound_policy::config::{decode_text, pasted_character, reword_serde_error};
use outbound_policy::{Place, PlaceSegment};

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
    manifest
        .check()
        .map_err(|invalid| anyhow!("{name}: {invalid}{}", paste_hint(&text, &invalid.place)))?;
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
        let line = error.location().map(|location| location.line());
        let at_fault = line.and_then(|line| text.lines().nth(line.checked_sub(1)? as usize));
        let cause = match at_fault.and_then(pasted_character) {
            _ if text.lines().any(|line| line.starts_with("```")) => {
                "remove the code fence".to_owned()
            }
            Some((_, pasted)) => format!("{}; in this line {pasted}", plain_message(message)),
            None => plain_message(message),
        };
        (line, place.invalid(cause).to_string())
    })
}

/// This parser has its own words for some of serde's errors.
fn plain_message(message: &str) -> String {
    let expected = |kind: &str| reword_serde_error(&format!("invalid value, expected {kind}"));
    let starts = |start: &str| message.starts_with(start);
    match message {
        "expected sequence start" => expected("a sequence"),
        "expected mapping start" => "expected keys with values".to_owned(),
        "expected string scalar" => "expected a string; put the value in quotes".to_owned(),
        "invalid u32" => "expected a whole number, without quotes or a unit".to_owned(),
        "invalid floating point" | "invalid f64" => "expected a number, without quotes".to_owned(),
        "unexpected end of input" => "the file is empty, or ends too early".to_owned(),
        _ if starts("invalid boolean") => expected("a boolean"),
        _ if starts("cannot deserialize null") => {
            "this has no value; give one, or write \"\" for an empty string".to_owned()
        }
        _ if starts("cannot deserialize tagged") || starts("!!binary") => {
            "expected a string without a `!` tag; put the value in quotes".to_owned()
        }
        _ if starts("multiple YAML documents") => {
            "the file has several documents; keep one manifest".to_owned()
        }
        _ if starts("budget breached") => "the file is too large, or nested too deeply".to_owned(),
        _ if message.contains("enum") && !message.contains('`') => expected("a string"),
        _ => match message.strip_prefix("invalid ").filter(|kind| !kind.contains(' ')) {
            Some(kind) => expected(kind),
            None => reword_serde_error(message)
                .replace(", set DuplicateKeyPolicy in Options if acceptable", "; keep one"),
        },
    }
}

/// YAML reads a pasted character as part of a value, so look for one in the line of the value's key.
fn paste_hint(text: &str, place: &Place) -> String {
    let key = place.steps().iter().rev().find_map(|step| match step {
        PlaceSegment::Key(key) => Some(key),
        PlaceSegment::Index(_) => None,
    });
    let mut lines = text.lines().filter(|line| key.is_some_and(|key| line.contains(key)));
    lines
        .find_map(pasted_character)
        .map(|(_, pasted)| format!("; in its line {pasted}"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_gives_the_cause_in_the_terms_of_the_file() {
        for (line, expected) in [
            ("env:\n  A:", "env.A: this has no value; give one, or write \"\" for an empty string"),
            ("env: {A: [b]}", "env.A: expected a string; put the value in quotes"),
            ("env: [A=b]", "env: expected keys with values"),
            ("limits: {cpus: many}", "limits.cpus: expected a number, without quotes"),
            (
                "limits: {seconds: 1s}",
                "limits.seconds: expected a whole number, without quotes or a unit",
            ),
            ("network: {enableInternet: yes}", "network.enableInternet: expected true or false"),
            ("inputs: [{source: a, mount: /a, mode: [b]}]", "inputs[0].mode: expected a string"),
            ("---\nuser: a", "the file has several documents; keep one manifest"),
            ("# it’s\nusr: a", "unknown key `usr`; did you mean `user`?"),
            ("limits:\u{a0}{}", "there is a no-break space (U+00A0); type an ordinary space"),
        ] {
            let text = format!("request_id: a\nimage_digest: b\ncommand: [c]\n{line}\n");
            let (_, message) = parse(&text).err().expect(line);
            assert!(message.ends_with(expected), "{line}: {message}");
        }
    }
}
