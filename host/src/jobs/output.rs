//! Checks what a job has left. No message quotes any of it, as that would release it unchecked.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::report::{Cause, Failure, Output};
use super::terms::Plan;
use super::warden::{Ended, Exit};

const SCHEMA_URL: &str = "https://outbound.invalid/output_schema";

pub struct Schema(Schemas, SchemaIndex);

/// Any JSON in which no object has a key twice. Parsers differ on which of two counts.
struct Unambiguous;

/// `file` is what was at the output's path once every process had ended.
pub fn check(plan: &Plan, ended: &Ended, file: Option<File>) -> Result<Option<Output>, Failure> {
    let limits = &plan.limits;
    let (most, found) = (
        u64::from(limits.output_mb.get()) << 20,
        file.as_ref().and_then(|file| file.metadata().ok()),
    );
    let too_large = || {
        Cause::OutputTooLarge.because(format_args!(
            "the output is larger than {} MiB (limits.output_mb)",
            limits.output_mb
        ))
    };
    match &ended.exit {
        Exit::NotStarted(why) => {
            return Err(Cause::NotStarted.because(format_args!(
                "the command cannot be started: {}",
                io::Error::from_raw_os_error(*why)
            )));
        }
        Exit::TimedOut => return Err(timed_out(plan)),
        _ if found.as_ref().is_some_and(|found| found.is_file() && found.len() > most) => {
            return Err(too_large());
        }
        Exit::Status(0) => {}
        _ if ended.ran_out_of_memory => {
            return Err(Cause::OutOfMemory.because(format_args!(
                "the job needed more than {} MiB (limits.memory_mb)",
                limits.memory_mb
            )));
        }
        _ if ended.ran_out_of_processes => {
            return Err(Cause::TooManyProcesses.because(format_args!(
                "the job needed more than {} processes and threads (limits.processes)",
                limits.processes
            )));
        }
        Exit::Status(status) => {
            return Err(Cause::ExitStatus
                .because(format_args!("the command ended with the status {status}")));
        }
    }
    let Some(path) = &plan.manifest.output else { return Ok(None) };
    let Some((file, found)) = file.zip(found) else {
        return Err(Cause::OutputMissing.because(format_args!("the job left nothing at {path}")));
    };
    if !found.is_file() || found.nlink() != 1 {
        return Err(Cause::OutputNotAFile
            .because(format_args!("{path} is a link, a directory or another special file")));
    }
    let mut bytes = Vec::new();
    let read = reopen(&file).and_then(|file| file.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|error| {
        Cause::OutputMissing.because(format_args!("{path} cannot be read: {error}"))
    })? as u64
        > most
    {
        return Err(too_large());
    }
    if let Some(schema) =
        plan.manifest.schema().map_err(|invalid| Cause::OutputInvalid.because(invalid))?
    {
        schema.check(&bytes).map_err(|why| Cause::OutputInvalid.because(why))?;
    }
    Ok(Some(Output::of(bytes)))
}

pub fn timed_out(plan: &Plan) -> Failure {
    Cause::Timeout.because(format_args!(
        "the job was stopped after {} seconds (limits.seconds)",
        plan.limits.seconds
    ))
}

/// For reading. It was opened only by its path, so that no device or pipe was touched.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

impl Schema {
    pub fn compile(schema: Value) -> Result<Self, String> {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // Or a `$ref` would read the machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let compiled = compiler
            .add_resource(SCHEMA_URL, schema)
            .and_then(|()| compiler.compile(SCHEMA_URL, &mut schemas));
        match compiled {
            Ok(index) => Ok(Self(schemas, index)),
            Err(boon::CompileError::ValidationError { src, .. }) => {
                let leaf = innermost(&src);
                Err(format!("this is no JSON Schema: at {}, {}", leaf.instance_location, leaf.kind))
            }
            Err(
                boon::CompileError::LoadUrlError { .. }
                | boon::CompileError::UnsupportedUrlScheme { .. },
            ) => Err("it refers to another document, which is never fetched; put that under $defs"
                .to_owned()),
            Err(error) => Err(format!(
                "this is no JSON Schema: {}",
                format!("{error:#}").replace(SCHEMA_URL, "")
            )),
        }
    }

    fn check(&self, bytes: &[u8]) -> Result<(), String> {
        let parsed = serde_json::from_slice::<Unambiguous>(bytes)
            .and_then(|_| serde_json::from_slice::<Value>(bytes));
        let value = parsed.map_err(|error| format!("the output is not plain JSON: {error}"))?;
        self.0.validate(&value, self.1).map_err(|error| {
            let leaf = innermost(&error);
            let keyword =
                leaf.kind.keyword_path().map(|keyword| format!("/{keyword}")).unwrap_or_default();
            format!(
                "the output does not meet output_schema at #{}{keyword}",
                leaf.schema_url.split_once('#').unwrap_or_default().1
            )
        })
    }
}

fn innermost<'a, 's, 'v>(error: &'a ValidationError<'s, 'v>) -> &'a ValidationError<'s, 'v> {
    error.causes.first().map_or(error, innermost)
}

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! any_of {
    ($($visit:ident($($kind:ty)?)),*) => { $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    any_of!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if !keys.insert(key) {
                return Err(de::Error::custom("a key is there twice"));
            }
        }
        Ok(self)
    }
}
