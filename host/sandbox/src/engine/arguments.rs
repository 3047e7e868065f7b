//! Parses the arguments of `docker run` and `podman run`.
//!
//! Each flag is passed on to the engine as `--name=value`. If this parser misreads a flag, the
//! engine therefore rejects it, and never acts on a flag that was not checked.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};

/// The boolean flags of both engines. Every other flag takes a value.
const SWITCHES: [&str; 26] = [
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
    "tls-verify",
    "tty",
    "unsetenv-all",
    "use-api-socket",
];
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
/// Global flags that Podman also accepts after `run`. They select the storage and the runtime, so
/// every call needs them.
const PODMAN_GLOBAL_FLAGS: [&str; 7] = [
    "cgroup-manager",
    "events-backend",
    "root",
    "runroot",
    "runtime",
    "storage-driver",
    "storage-opt",
];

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
    pub fn parse(words: &[OsString]) -> Result<Self> {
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
            .filter(|flag| engine == "podman" && PODMAN_GLOBAL_FLAGS.contains(&&*flag.name))
            .map(Flag::to_string)
            .collect()
    }
}

impl Flag {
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
        Self::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
