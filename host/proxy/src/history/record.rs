//! The file of `run --record`. A run continues the audit log that the file holds.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use outbound_store::audit::{AuditLink, AuditSpan};

pub struct RecordFile {
    pub(super) file: File,
    pub(super) last: AuditLink,
}

impl RecordFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file =
            File::options().append(true).create(true).open(path).context("it cannot be written")?;
        // A pipe or a terminal holds no earlier log.
        if !file.metadata()?.is_file() {
            return Ok(Self { file, last: AuditLink::default() });
        }
        ensure!(file.try_lock().is_ok(), "another run is writing it; choose another file");
        let (mut reader, mut line) = (BufReader::new(File::open(path)?), Vec::new());
        while !reader.fill_buf()?.is_empty() {
            line.clear();
            reader.read_until(b'\n', &mut line)?;
        }
        let text = str::from_utf8(&line).ok().and_then(|text| text.strip_suffix('\n'));
        let last =
            text.and_then(|text| AuditSpan::of_line(text.trim_end()).ok()).map(AuditSpan::end);
        ensure!(
            last.is_some() || line.is_empty(),
            "it does not end with a line of an audit log; choose another file, or remove it"
        );
        Ok(Self { file, last: last.unwrap_or_default() })
    }
}
