//! The audit log's lines. Each holds the hash of the one before, and ends with the SHA-256 of all of
//! itself up to there:
//!
//! ```text
//! {"sequence":7,"previous":"…","entry":{…},"hash":"…"}
//! ```

use std::io::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crypto;
use crate::store::archive::AuditRow;

/// Bytes after which a row is full. Rows are read and pruned whole.
pub(super) const ROW: usize = 64 * 1024;
const HASH_KEY: &str = r#","hash":""#;

/// The last line of a chain.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "AuditLink")]
pub struct Link {
    pub sequence: u64,
    pub hash: String,
}

impl Link {
    /// Writes the next line, of an entry in JSON, and becomes that line.
    pub fn extend(&mut self, entry: &[u8], lines: &mut Vec<u8>) {
        let start = lines.len();
        self.sequence += 1;
        let _ = write!(lines, r#"{{"sequence":{}"#, self.sequence);
        for part in [br#","previous":""#, self.hash.as_bytes(), br#"","entry":"#, entry] {
            lines.extend_from_slice(part);
        }
        self.hash = crypto::sha256(&lines[start..]);
        for part in [HASH_KEY, &self.hash, "\"}\n"] {
            lines.extend_from_slice(part.as_bytes());
        }
    }

    /// Checks `line` by itself and against the one `before` it. The error completes "the line ...".
    pub fn verify(line: &str, before: Option<&Self>) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Line {
            sequence: u64,
            previous: String,
            hash: String,
        }
        let Line { sequence, previous, hash } =
            serde_json::from_str(line).map_err(|_| "is not one of an audit log")?;
        let hashed = line.strip_suffix(&format!(r#"{HASH_KEY}{hash}"}}"#));
        match before {
            _ if hashed.is_none_or(|hashed| crypto::sha256(hashed) != hash) => {
                Err("has been changed".into())
            }
            Some(before) if sequence != before.sequence + 1 => Err(format!(
                "has sequence {sequence} after {}, so lines are missing or out of order",
                before.sequence
            )),
            Some(before) if previous != before.hash => {
                Err("does not follow from the one before, which has been replaced".into())
            }
            _ => Ok(Self { sequence, hash }),
        }
    }
}

/// Adds the line of an entry to the chain, whose last line and length in bytes these are.
pub fn add_to_rows(
    rows: &mut Vec<AuditRow>,
    (link, bytes): (&mut Link, &mut u64),
    clock_ms: u64,
    entry: &[u8],
) {
    let mut lines =
        rows.pop_if(|row| row.lines.len() < ROW).map(|row| row.lines).unwrap_or_default();
    let before = lines.len();
    link.extend(entry, &mut lines);
    *bytes += (lines.len() - before) as u64;
    rows.push(AuditRow { sequence: link.sequence, clock_ms, bytes: *bytes, lines });
}
