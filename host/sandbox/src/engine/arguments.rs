//! Parses the arguments of `docker run` and `podman run`.
//!
//! Each flag is passed on to the engine as `--name=value`. If this parser misreads a flag, the
//! engine therefore rejects it, and never acts on a flag that was not checked.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};

/// The boolean flags of both engines. The engine is asked about a flag that no list here has.
const SWITCHES: [&str; 29] = [
    "detach",
    "disable-content-trust",
    "env-host",
    "help",
    "http-proxy",
    "init",
    "interactive",
    "no-healthcheck",
    "no-hostname",
    "no-hosts",
    "oom-kill-disable",
    "passwd",
    "privileged",
    "publish-all",
    "quiet",
    "read-only",
    "read-only-tmpfs",
    "replace",
    "rm",
    "rmi",
    "rootfs",
    "sig-proxy",
    "syslog",
    "tls-verify",
    "trace",
    "transient-store",
    "tty",
    "unsetenv-all",
    "use-api-socket",
];
/// Common flags that take a value, listed only to save a call to the engine.
const WITH_VALUES: &str = "cap-add cap-drop cpus device entrypoint env-file ipc mount name pid pull restart \
    security-opt shm-size sysctl tmpfs ulimit userns";
const SHORT: [(char, &str); 15] = [
    ('P', "publish-all"),
    ('a', "attach"),
    ('c', "cpu-shares"),
    ('d', "detach"),
    ('e', "env"),
    ('h', "hostname"),
    ('i', "interactive"),
    ('l', "label"),
    ('m', "memory"),
    ('p', "publish"),
    ('q', "quiet"),
    ('t', "tty"),
    ('u', "user"),
    ('v', "volume"),
    ('w', "workdir"),
];
const ALIASES: [(&str, &str); 3] =
    [("net", "network"), ("net-alias", "network-alias"), ("dns-opt", "dns-option")];
/// These flags configure the network, so they go to the network namespace container.
const NETWORK_FLAGS: [&str; 16] = [
    "add-host",
    "dns",
    "dns-option",
    "dns-search",
    "domainname",
    "expose",
    "hostname",
    "ip",
    "ip6",
    "link",
    "link-local-ip",
    "mac-address",
    "network",
    "network-alias",
    "publish",
    "publish-all",
];
/// Global flags that Podman also accepts after `run`. They select the storage, the runtime and the
/// logging, so every call needs them.
const PODMAN_GLOBAL_FLAGS: &str = "cdi-spec-dir cgroup-manager cni-config-dir conmon db-backend default-mounts-file \
    events-backend hooks-dir imagestore log-level max-workers namespace network-backend network-cmd-path \
    network-config-dir pull-option registries-conf root runroot runtime runtime-flag storage-driver storage-opt syslog \
    tmpdir trace transient-store volumepath";
/// These select and verify the image, so both `pull` and `create` get them.
const IMAGE_FLAGS: &str = "arch disable-content-trust os platform quiet signature-policy variant";
/// Only `pull` gets these. Podman would store the password of `--creds` with the container.
const REGISTRY_FLAGS: &str = "authfile cert-dir creds decryption-key retry retry-delay tls-verify";

#[derive(Default)]
pub struct Invocation {
    pub flags: Vec<Flag>,
    pub image: String,
    pub command: Vec<OsString>,
}

/// A flag, by its long name. A boolean flag without a value has the value `true`.
pub struct Flag {
    pub name: String,
    pub value: String,
}

impl Invocation {
    /// `takes_value` is asked about each unlisted flag that has no `=`.
    pub fn parse(words: &[OsString], takes_value: impl Fn(&str) -> Result<bool>) -> Result<Self> {
        let mut words = match words {
            [run, rest @ ..] if run == "run" => rest.iter(),
            [container, run, rest @ ..] if container == "container" && run == "run" => rest.iter(),
            _ => bail!(
                "only `run` is supported here, after outbound's own flags, as in `--allow example.com run --rm IMAGE`; for other commands, use the engine directly"
            ),
        };
        let mut next = |missing: &str| {
            let word = words.next().with_context(|| missing.to_owned())?;
            word.to_str().with_context(|| format!("{} is not UTF-8", word.display()))
        };
        const NO_IMAGE: &str =
            "no image is named after `run`; the engine's own `run --help` lists what it takes";
        let mut flags = Vec::new();
        let image = loop {
            let word = next(NO_IMAGE)?;
            let mut add = |name: &str, value: Option<&str>| {
                let name =
                    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, long)| long);
                let value = match value {
                    None if SWITCHES.contains(&name) => "true",
                    None if !is_listed(name) && !takes_value(name)? => "true",
                    None => next(&format!("--{name} needs a value"))?,
                    Some(value) => value,
                };
                flags.push(Flag { name: name.to_owned(), value: value.to_owned() });
                anyhow::Ok(())
            };
            if word == "--" {
                break next(NO_IMAGE)?;
            } else if let Some(long) = word.strip_prefix("--") {
                let (name, value) =
                    long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                add(name, value)?;
            } else if let Some(letters) =
                word.strip_prefix('-').filter(|letters| !letters.is_empty())
            {
                short_flags(letters)?.into_iter().try_for_each(|(name, value)| add(name, value))?;
            } else {
                break word;
            }
        };
        Ok(Self { flags, image: image.to_owned(), command: words.cloned().collect() })
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |flag| flag.name == name).map(|flag| &*flag.value)
    }

    /// Whether a boolean flag is on.
    pub fn has(&self, name: &str) -> bool {
        self.values(name)
            .last()
            .is_some_and(|value| !["0", "f", "false"].contains(&&*value.to_lowercase()))
    }

    /// Whether the container is to be removed when it ends.
    pub fn removes_on_exit(&self) -> bool {
        self.has("rm") || self.has("rmi")
    }

    /// The capabilities of `--cap-add`, in upper case and without `CAP_`.
    pub fn added_capabilities(&self) -> impl Iterator<Item = String> {
        let listed = self.values("cap-add").flat_map(|list| list.split(','));
        listed.map(|name| {
            name.trim_matches([' ', '"']).to_uppercase().trim_start_matches("CAP_").to_owned()
        })
    }

    pub fn global_flags(&self, engine: &str) -> Vec<String> {
        self.flags
            .iter()
            .filter(|flag| engine == "podman" && flag.is_podman_global_flag())
            .map(Flag::to_string)
            .collect()
    }
}

impl Flag {
    pub fn is_podman_global_flag(&self) -> bool {
        has(PODMAN_GLOBAL_FLAGS, &self.name)
    }

    /// Whether the flag affects how the image is pulled.
    pub fn is_pull_flag(&self) -> bool {
        has(IMAGE_FLAGS, &self.name) || self.is_registry_flag()
    }

    pub fn is_registry_flag(&self) -> bool {
        has(REGISTRY_FLAGS, &self.name)
    }

    pub fn is_network_flag(&self) -> bool {
        NETWORK_FLAGS.contains(&&*self.name)
            || self.name == "sysctl" && self.value.starts_with("net.")
    }
}

impl std::fmt::Display for Flag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "--{}={}", self.name, self.value)
    }
}

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn is_listed(name: &str) -> bool {
    [WITH_VALUES, PODMAN_GLOBAL_FLAGS, IMAGE_FLAGS, REGISTRY_FLAGS]
        .iter()
        .any(|list| has(list, name))
        || NETWORK_FLAGS.contains(&name)
        || SHORT.iter().any(|(_, long)| *long == name)
}

/// Parses a group of short flags, such as `-it`, `-dp80:80` or `-e=A=b`.
fn short_flags(letters: &str) -> Result<Vec<(&'static str, Option<&str>)>> {
    let (mut flags, mut letters) = (Vec::new(), letters.chars());
    while let Some(letter) = letters.next() {
        let (_, name) =
            SHORT.into_iter().find(|(short, _)| *short == letter).with_context(|| {
                format!("-{letter} is not a known flag of `run`; use its long name")
            })?;
        let rest = letters.as_str();
        if rest.starts_with('=') || !rest.is_empty() && !SWITCHES.contains(&name) {
            flags.push((name, Some(rest.strip_prefix('=').unwrap_or(rest))));
            break;
        }
        flags.push((name, None));
    }
    Ok(flags)
}

impl Invocation {
    /// Parses arguments that are separated by single spaces, as tests write them.
    pub fn from_line(line: &str) -> Result<Self> {
        Self::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>(), |_| Ok(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn global_registry_and_unlisted_flags_are_told_apart() {
        let line =
            "run --syslog --creds me:pw --log-level debug --new-switch --new-value a image b";
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let parsed = Invocation::parse(&words, |name| Ok(name == "new-value")).unwrap();
        assert_eq!(parsed.image, "image");
        assert!(parsed.has("new-switch") && parsed.values("new-value").eq(["a"]));
        assert_eq!(parsed.global_flags("podman"), ["--syslog=true", "--log-level=debug"]);
        let pulling = parsed.flags.iter().filter(|flag| flag.is_pull_flag());
        assert!(pulling.map(Flag::to_string).eq(["--creds=me:pw"]));
    }

    #[test]
    fn flags_end_at_the_image_however_they_are_spelled() {
        for (line, flags, rest) in [
            (
                "run -itp80:80 -e=A=b a -d",
                "--interactive=true --tty=true --publish=80:80 --env=A=b",
                "a -d",
            ),
            (
                "container run --net x --rm -dv a:b i",
                "--network=x --rm=true --detach=true --volume=a:b",
                "i",
            ),
            (
                "run --name --privileged -t=false -- i -- b",
                "--name=--privileged --tty=false",
                "i -- b",
            ),
            ("run --new-switch --privileged i", "--new-switch=--privileged", "i"),
        ] {
            let parsed = Invocation::from_line(line).unwrap();
            assert_eq!(
                parsed.flags.iter().map(Flag::to_string).collect::<Vec<_>>().join(" "),
                flags
            );
            assert_eq!(
                [vec![parsed.image.into()], parsed.command].concat().join(" ".as_ref()),
                rest
            );
        }
        for (line, expected) in [
            ("ps", "only `run`"),
            ("run --rm", "no image"),
            ("run -e", "--env needs a value"),
            ("run -x i", "-x is not a known flag"),
        ] {
            assert!(
                Invocation::from_line(line).err().unwrap().to_string().contains(expected),
                "{line}"
            );
        }
    }
}
