//! A job's manifest, and the validation that needs no server.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use outbound_common::check_id;
use outbound_policy::config::JobLimits;
use outbound_policy::{Invalid, Place, PolicySpec};
use outbound_sandbox::trust::portable;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::job_init::INIT_DIRECTORY;

const MAX_BYTES: usize = 1 << 20;
const MAX_INPUTS: usize = 256;
/// With less memory, the engine is killed while it starts the container.
const MIN_MEMORY_MB: u32 = 16;
/// Paths that a job may not use. An input at `/etc/ld.so.preload` could load code into job init.
const RESERVED: [&str; 6] =
    ["/proc", "/sys", "/dev", INIT_DIRECTORY, portable::MOUNTED_AT, "/etc/ld.so.preload"];

/// The description of a job: its image, command, inputs, output, network and limits.
// The digest is stored permanently, so a new field must not be serialized when it is unset.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a manifest, with `request_id`, `image_digest` and `command`"
)]
#[schemars(rename = "JobManifest")]
pub struct Manifest {
    /// The job's ID. Each ID runs only once per tenant.
    pub request_id: String,
    /// `sha256:` followed by 64 hexadecimal digits, optionally prefixed with `NAME@`.
    pub image_digest: String,
    /// The user to run as: `nonroot`, `nobody`, `UID` or `UID:GID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The program and its arguments. The image's entry point is not used.
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// The path of the one file that the job returns. Its directory starts empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// A JSON Schema that the output must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<serde_json::Map<String, Value>>,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an input such as { source: a.csv, mount: /input/a.csv }")]
#[schemars(rename = "JobInput")]
pub struct Input {
    /// The name of a file in the tenant's input folder.
    pub source: String,
    pub mount: String,
    #[serde(default)]
    mode: Mode,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
enum Mode {
    #[default]
    ReadOnly,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "JobNetwork")]
pub enum Network {
    None(Deny),
    Policy(Box<PolicySpec>),
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Deny {
    Deny,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "limits such as { seconds: 30, memory_mb: 256 }")]
#[schemars(rename = "JobLimits")]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<NonZeroU32>,
    /// The maximum number of processes and threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<NonZeroU32>,
    /// The size of `/tmp`, in MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_mb: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_mb: Option<NonZeroU32>,
}

impl Manifest {
    pub fn check(&self) -> Result<(), Invalid> {
        let refuse = |key: &str, why: &str| Err(Place::at(key).invalid(why));
        check_id(&self.request_id).or_else(|why| refuse("request_id", why))?;
        if !is_digest(&self.image_digest) {
            return refuse(
                "image_digest",
                "a tag can change, so give sha256: and all 64 digits, as `docker image inspect --format '{{.Id}}' NAME` prints them",
            );
        }
        if serde_json::to_vec(self).is_ok_and(|json| json.len() > MAX_BYTES) {
            return Err(Place::default()
                .invalid("a manifest may be at most 1 MiB as JSON; put large data in an input"));
        }
        self.ids()?;
        if self.command.first().is_none_or(String::is_empty)
            || self.command.iter().any(|word| word.contains('\0'))
        {
            return refuse(
                "command",
                "give the program and its arguments, without a NUL, as in [python3, /app/main.py]",
            );
        }
        if let Some((name, _)) = self.env.iter().find(|(name, value)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        }) {
            return Err(Place::at("env")
                .key(name)
                .invalid("a name must not be empty or contain `=`, and neither a name nor a value may contain a NUL"));
        }
        self.check_output()?;
        if self.inputs.len() > MAX_INPUTS {
            return refuse(
                "inputs",
                &format!("a job may have at most {MAX_INPUTS} inputs; put them in an archive"),
            );
        }
        (0..self.inputs.len()).try_for_each(|index| self.check_input(index))?;
        if self.policy().is_some_and(|policy| !policy.peers.is_empty()) {
            return Err(Place::at("network")
                .key("peers")
                .invalid("a job has no network of its own, and so no peers; use `tunnels`"));
        }
        self.limits.check()
    }

    /// Manifests that differ only in formatting or key order have the same digest.
    pub fn digest(&self) -> String {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        json.sort_all_objects();
        outbound_common::crypto::sha256(json.to_string())
    }

    /// Returns the user ID and the group ID.
    pub(crate) fn ids(&self) -> Result<(u32, u32), Invalid> {
        let number = |text: &str| text.parse().ok().filter(|id| (1..1 << 31).contains(id));
        let ids = match self.user.as_deref().unwrap_or("nonroot") {
            "nonroot" => Some((65532, 65532)),
            "nobody" => Some((65534, 65534)),
            given => given
                .split_once(':')
                .or(Some((given, given)))
                .and_then(|(user, group)| number(user).zip(number(group))),
        };
        ids.ok_or_else(|| Place::at("user").invalid("give nonroot, nobody, or UID:GID above zero; a job never runs as root, and in an image any other name could be root"))
    }

    pub fn policy(&self) -> Option<&PolicySpec> {
        match &self.network {
            Network::None(_) => None,
            Network::Policy(policy) => Some(policy),
        }
    }

    pub(crate) fn output_directory(&self) -> Option<&Path> {
        Path::new(self.output.as_ref()?).parent()
    }

    fn check_output(&self) -> Result<(), Invalid> {
        let (place, has_schema) = (Place::at("output"), self.output_schema.is_some());
        let Some(output) = &self.output else {
            return if has_schema {
                Err(place.invalid(
                    "`output_schema` needs this key; give the path of the file to validate",
                ))
            } else {
                Ok(())
            };
        };
        check_path(output).map_err(|why| place.invalid(why))?;
        match self.output_directory().and_then(Path::to_str) {
            Some("/" | "/tmp") => {
                Err(place.invalid("it needs a directory of its own, as in /output/result.json"))
            }
            Some(directory) if directory.contains([':', ',']) => {
                Err(place.invalid("its directory has a `:` or a `,`; rename that"))
            }
            _ => Ok(()),
        }
    }

    fn check_input(&self, index: usize) -> Result<(), Invalid> {
        let (Input { source, mount, .. }, place) =
            (&self.inputs[index], Place::at("inputs").index(index));
        if !is_normal_relative_path(source) || source.contains('\\') {
            return Err(place.key("source").invalid("give a path inside the tenant's input folder, such as report.csv, with no `..` and no leading `/`"));
        }
        check_path(mount).map_err(|why| place.key("mount").invalid(why))?;
        let overlaps =
            |other: &Path| other.starts_with(mount) || Path::new(mount).starts_with(other);
        let why = if self.output_directory().is_some_and(overlaps) || mount == "/tmp" {
            "the job writes there; mount it elsewhere, such as under /input"
        } else if self.inputs[..index].iter().any(|earlier| overlaps(Path::new(&earlier.mount))) {
            "an earlier input is mounted there; give each a path of its own"
        } else {
            return Ok(());
        };
        Err(place.key("mount").invalid(why))
    }
}

impl Limits {
    fn check(&self) -> Result<(), Invalid> {
        if self.cpus.is_some_and(|cpus| !(JobLimits::MIN_CPUS..).contains(&cpus)) {
            return Err(Place::at("limits").key("cpus").invalid("give a number of at least 0.01"));
        } else if self.memory_mb.is_some_and(|mb| mb.get() < MIN_MEMORY_MB) {
            return Err(Place::at("limits")
                .key("memory_mb")
                .invalid(format_args!("a container needs at least {MIN_MEMORY_MB}")));
        }
        Ok(())
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::None(Deny::Deny)
    }
}

/// Implemented by hand, so that an error inside a policy keeps the path of its key.
impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Network;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("`deny`, or a policy such as { allowedHosts: [example.com] }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Network, E> {
                (text == "deny")
                    .then(Network::default)
                    .ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Network, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Network::Policy)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

fn is_digest(text: &str) -> bool {
    let (name, digest) = text.split_once('@').unwrap_or(("image", text));
    let is_hex = |digits: &str| {
        digits.len() == 64 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c))
        && digest.strip_prefix("sha256:").is_some_and(is_hex)
        // Podman prints image IDs without the prefix.
        || is_hex(text)
}

/// Whether `path` is relative and has no empty, `.` or `..` component.
fn is_normal_relative_path(path: &str) -> bool {
    path.len() <= 1024
        && !path.contains(char::is_control)
        && path.split('/').all(|name| !["", ".", ".."].contains(&name))
}

fn check_path(path: &str) -> Result<(), String> {
    if !path.strip_prefix('/').is_some_and(is_normal_relative_path) {
        return Err("give the absolute path of a file in the container, without `..`, such as /data/report.csv".to_owned());
    }
    let taken = RESERVED
        .iter()
        .find(|own| Path::new(path).starts_with(own) || Path::new(own).starts_with(path));
    taken.map_or(Ok(()), |own| Err(format!("{own} is reserved; choose another path")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// If the form changed, the next release would see a job that has already run as having a
    /// different manifest.
    #[test]
    fn the_form_that_a_digest_is_taken_of_stays_as_it_is() {
        let image = format!("sha256:{}", "0".repeat(64));
        let manifest: Manifest = serde_json::from_value(json!({
            "request_id": "a", "image_digest": image, "command": ["b"],
            "inputs": [{"source": "c", "mount": "/c"}],
            "network": {"outbound": {"handler": "d", "match": {"methods": ["GET"]}}},
        }))
        .unwrap();
        let form = concat!(
            r#"{"command":["b"],"image_digest":"IMAGE","inputs":[{"mode":"read-only","mount":"/c","source":"c"}],"limits":{},"#,
            r#""network":{"allowedHosts":null,"deniedHosts":[],"enableInternet":false,"guards":[],"#,
            r#""outbound":{"handler":"d","match":[{"methods":["GET"]}],"mode":"enforce","params":{}},"#,
            r#""outboundByHost":{},"peers":[],"tunnels":[]},"request_id":"a"}"#,
        );
        assert_eq!(
            manifest.digest(),
            outbound_common::crypto::sha256(form.replace("IMAGE", &image))
        );
    }
}
