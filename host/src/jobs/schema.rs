//! JSON Schema, in a process of its own: a small schema can ask for any amount of time, memory and stack.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use nix::sys::resource::{Resource, setrlimit};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// The first argument with which this program is that process.
pub const SCHEMA_ARGUMENT: &str = "--job-schema";
const SCHEMA_URL: &str = "https://outbound.invalid/output_schema";
const CPU_SECONDS: u64 = 10;
const MEMORY_GIB: u64 = 2;
const MOST_SAID: usize = 1024;

struct Schema(Schemas, SchemaIndex);

/// Any JSON in which no object has a key twice. Parsers differ on which of two counts.
struct Unambiguous;

/// The schema, and the output against it. It blocks.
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
        // If it stops reading, its answer says why.
        let _ = child.stdin.take().map(|mut stdin| {
            [head.as_bytes(), output.unwrap_or_default()]
                .iter()
                .try_for_each(|part| stdin.write_all(part))
        });
        Ok(child.wait_with_output()?.stdout)
    };
    let answer = run().map_err(|error| format!("the check cannot be started: {error}"))?;
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        Err(format!("the check goes too deep, or takes more than {CPU_SECONDS} seconds or {MEMORY_GIB} GiB; simplify the schema"))
    })
}

pub fn schema_main() -> ExitCode {
    let answer = || -> io::Result<()> {
        for (resource, most) in [
            (Resource::RLIMIT_CPU, CPU_SECONDS),
            (Resource::RLIMIT_AS, MEMORY_GIB << 30),
            (Resource::RLIMIT_CORE, 0),
        ] {
            // It fails only where the limit is lower already.
            let _ = setrlimit(resource, most, most);
        }
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        let (mut stdin, mut head, mut output) = (io::stdin().lock(), String::new(), Vec::new());
        stdin.read_line(&mut head).and_then(|_| stdin.read_to_end(&mut output))?;
        let (schema, has_output): (Value, bool) = serde_json::from_str(&head)?;
        let checked = Schema::compile(schema)
            .and_then(|schema| if has_output { schema.check(&output) } else { Ok(()) });
        Ok(serde_json::to_writer(
            io::stdout(),
            &checked.map_err(|why| why.chars().take(MOST_SAID).collect::<String>()),
        )?)
    };
    answer().and_then(|()| io::stdout().flush()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Schema {
    fn compile(schema: Value) -> Result<Self, String> {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // Or a `$ref` would read the machine's files.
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
