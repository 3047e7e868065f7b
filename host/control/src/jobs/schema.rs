//! Validates against a JSON Schema in a separate process, because a small schema can use unlimited
//! time, memory and stack.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::schema_keywords::check_spelling;

/// The first argument that makes this executable run as the validator.
pub const SCHEMA_ARGUMENT: &str = "--job-schema";
const SCHEMA_URL: &str = "https://outbound.invalid/output_schema";
const CPU_SECONDS: u64 = 10;
const MEMORY_GIB: u64 = 2;
const MAX_ERROR_LENGTH: usize = 1024;

struct Schema(Schemas, SchemaIndex);

/// Accepts any JSON without duplicate keys. Parsers disagree on which duplicate wins.
struct UniqueKeys;

/// Checks that the schema is valid and that `output`, if given, matches it. This call blocks.
pub fn check(schema: &Map<String, Value>, output: Option<&[u8]>) -> Result<(), String> {
    let run = || -> io::Result<Vec<u8>> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg(SCHEMA_ARGUMENT)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        let mut child = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let head = serde_json::to_string(&(schema, output.is_some()))? + "\n";
        // If the child stops reading, its reply gives the reason.
        let _ = child.stdin.take().map(|mut stdin| {
            [head.as_bytes(), output.unwrap_or_default()]
                .iter()
                .try_for_each(|part| stdin.write_all(part))
        });
        Ok(child.wait_with_output()?.stdout)
    };
    let answer = run().map_err(|error| format!("cannot start the schema validator: {error}"))?;
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        Err(format!("validation recurses too deeply, or takes more than {CPU_SECONDS} seconds or {MEMORY_GIB} GiB; simplify the schema"))
    })
}

pub fn schema_main() -> ExitCode {
    let answer = || -> io::Result<()> {
        for (resource, max) in
            [(Resource::Cpu, CPU_SECONDS), (Resource::As, MEMORY_GIB << 30), (Resource::Core, 0)]
        {
            // This fails only if the limit is already lower.
            let _ = setrlimit(resource, Rlimit { current: Some(max), maximum: Some(max) });
        }
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        let (mut stdin, mut head, mut output) = (io::stdin().lock(), String::new(), Vec::new());
        stdin.read_line(&mut head).and_then(|_| stdin.read_to_end(&mut output))?;
        let (schema, has_output): (Value, bool) = serde_json::from_str(&head)?;
        let checked = match has_output {
            true => Schema::compile(schema).and_then(|schema| schema.check(&output)),
            false => check_spelling(&schema, "").and_then(|()| Schema::compile(schema).map(drop)),
        };
        Ok(serde_json::to_writer(
            io::stdout(),
            &checked.map_err(|why| why.chars().take(MAX_ERROR_LENGTH).collect::<String>()),
        )?)
    };
    answer().and_then(|()| io::stdout().flush()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Schema {
    fn compile(schema: Value) -> Result<Self, String> {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // Register no loaders, so that a `$ref` cannot read the machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let compiled = match compiler.add_resource(SCHEMA_URL, schema) {
            Ok(()) => compiler.compile(SCHEMA_URL, &mut schemas),
            Err(error) => Err(error),
        };
        match compiled {
            Ok(index) => Ok(Self(schemas, index)),
            Err(boon::CompileError::ValidationError { src, .. }) => {
                let leaf = innermost(&src);
                Err(format!(
                    "this is not a valid JSON Schema: at {}, {}",
                    leaf.instance_location, leaf.kind
                ))
            }
            Err(
                boon::CompileError::LoadUrlError { .. }
                | boon::CompileError::UnsupportedUrlScheme { .. },
            ) => Err("it refers to another document, which is never fetched; put that under $defs"
                .to_owned()),
            Err(error) => Err(format!(
                "this is not a valid JSON Schema: {}",
                format!("{error:#}").replace(SCHEMA_URL, "")
            )),
        }
    }

    fn check(&self, bytes: &[u8]) -> Result<(), String> {
        let parsed = serde_json::from_slice::<UniqueKeys>(bytes)
            .and_then(|_| serde_json::from_slice::<Value>(bytes));
        let value = parsed.map_err(|error| format!("the output is not plain JSON: {error}"))?;
        self.0.validate(&value, self.1).map_err(|error| {
            let leaf = innermost(&error);
            let keyword =
                leaf.kind.keyword_path().map(|keyword| format!("/{keyword}")).unwrap_or_default();
            format!(
                "the output does not match output_schema at #{}{keyword}",
                leaf.schema_url.split_once('#').unwrap_or_default().1
            )
        })
    }
}

fn innermost<'a, 's, 'v>(error: &'a ValidationError<'s, 'v>) -> &'a ValidationError<'s, 'v> {
    error.causes.first().map_or(error, innermost)
}

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! any_of {
    ($($visit:ident($($kind:ty)?)),*) => { $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for UniqueKeys {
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
                return Err(de::Error::custom("an object has a duplicate key"));
            }
        }
        Ok(self)
    }
}
