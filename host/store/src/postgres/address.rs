//! Parses a database URL. Error messages never quote a part of the URL that could be the password.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use outbound_common::roots;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

pub const URL_VARIABLE: &str = "OUTBOUND_DATABASE_URL";
const FORM: &str = "write it like postgres://USER:PASSWORD@HOST:5432/NAME, with any of @ : / ? % in the password percent-encoded";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The options that the driver reads as libpq does.
const DRIVER_OPTIONS: &str = "application_name channel_binding dbname keepalives keepalives_idle keepalives_interval \
    keepalives_retries load_balance_hosts options sslnegotiation tcp_user_timeout user";
const OWN_OPTIONS: &str = "connect_timeout gssencmode host hostaddr password port sslmode sslrootcert target_session_attrs";

pub struct DatabaseAddress {
    pub(super) hosts: Vec<DatabaseHost>,
    /// Everything but the host and the TLS mode.
    pub(super) config: Config,
    /// The modes to try over TCP, in order.
    pub(super) ssl_modes: &'static [SslMode],
    pub(super) tls: MakeRustlsConnect,
    /// For each address of each host, until the session is ready.
    pub(super) timeout: Duration,
}

pub(super) struct DatabaseHost {
    /// A name, an address, or the directory of a Unix socket.
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// The parts of a URL, by libpq's names for them.
struct Options {
    values: BTreeMap<String, String>,
    password: Option<Vec<u8>>,
}

impl DatabaseAddress {
    pub fn parse(url: &str) -> Result<Self> {
        let options = Options::parse(url.trim())?;
        let hosts = options.hosts()?;
        let root_file = options.get("sslrootcert");
        let ssl_modes: &[_] = match options.get("sslmode") {
            None if root_file.is_none_or(|file| file == "system")
                && hosts.iter().all(DatabaseHost::is_local) =>
            {
                &[SslMode::Disable]
            }
            None | Some("require" | "verify-ca" | "verify-full") => &[SslMode::Require],
            Some("disable") => &[SslMode::Disable],
            Some("allow") => &[SslMode::Disable, SslMode::Require],
            // A certificate that fails the check must not lead to a login without TLS.
            Some("prefer") if root_file.is_some() => &[SslMode::Prefer],
            Some("prefer") => &[SslMode::Prefer, SslMode::Disable],
            Some(_) => {
                bail!("sslmode: use verify-full, verify-ca, require, prefer, allow or disable")
            }
        };
        let tls = match ssl_modes == [SslMode::Require]
            || root_file.is_some() && ssl_modes != [SslMode::Disable]
        {
            true => {
                let read = |path: &str| {
                    roots::read(Path::new(path)).map_err(|why| anyhow!("sslrootcert: {path} {why}"))
                };
                let extra = root_file.filter(|file| *file != "system").map(read).transpose()?;
                roots::client_config(&extra.unwrap_or_default())
                    .context("this machine has no root certificates; give sslrootcert=FILE")?
            }
            // These modes would go on without TLS anyway.
            false => roots::danger_unverified_client_config(),
        };
        let seconds = options.get("connect_timeout").map(str::parse::<i32>).transpose();
        let seconds = seconds.ok().context("connect_timeout: give a whole number of seconds")?;
        let seconds =
            seconds.filter(|seconds| *seconds > 0).map(|seconds| seconds.unsigned_abs().into());
        Ok(Self {
            config: options.config()?,
            hosts,
            ssl_modes,
            tls: MakeRustlsConnect::new(tls),
            timeout: seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs),
        })
    }
}

impl Options {
    /// An option in the query replaces the same part of the rest of the URL.
    fn parse(url: &str) -> Result<Self> {
        let invalid = || format!("this is not the URL of a PostgreSQL database; {FORM}");
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest = rest.with_context(invalid)?;
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        ensure!(base.matches('@').count() <= 1 && !query.contains('@'), invalid());
        let (user, base) = base.split_once('@').unwrap_or(("", base));
        let (user, mut password) =
            user.split_once(':').map_or((user, None), |(user, password)| (user, Some(password)));
        let (authority, database) = base.split_once('/').unwrap_or((base, ""));
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for host in authority.split(',') {
            let (host, port) =
                host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
            ensure!(
                port.is_empty() || port.parse::<u16>().is_ok(),
                "a port is not a number; {FORM}"
            );
            hosts.push(host.trim_matches(['[', ']']));
            ports.push(port);
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let mut pairs =
            vec![("user", user), ("dbname", database), ("host", &hosts), ("port", &ports)];
        // After `password=`, what looks like an option may be the rest of a password that has a `&`.
        let mut may_be_password = false;
        let in_base = pairs.len();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').with_context(|| format!("an option has no `=`; {FORM}"))? {
                ("password", value) => (password, may_be_password) = (Some(value), true),
                (key, _) if pairs[in_base..].iter().any(|(earlier, _)| *earlier == key) => {
                    bail!(
                        "the option {key} is given twice; give it once, with commas between hosts or ports"
                    )
                }
                ("keepalives_count", value) => pairs.push(("keepalives_retries", value)),
                ("sslcert" | "sslkey", _) => bail!(
                    "sslcert and sslkey: client certificates are not supported; give a password"
                ),
                (key, value)
                    if DRIVER_OPTIONS
                        .split(' ')
                        .chain(OWN_OPTIONS.split(' '))
                        .any(|known| known == key) =>
                {
                    pairs.push((key, value))
                }
                _ if may_be_password => {
                    bail!("an option after `password` is not supported; {FORM}")
                }
                (key, _) => bail!("the option {key} is not supported; remove it"),
            }
        }
        let decode = |(key, value): (&str, &str)| {
            (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        Ok(Self {
            values: pairs.into_iter().map(decode).collect(),
            password: password.map(|password| percent_decode_str(password).collect()),
        })
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn hosts(&self) -> Result<Vec<DatabaseHost>> {
        let list =
            |key| self.get(key).map(|list| list.split(',').collect::<Vec<_>>()).unwrap_or_default();
        let (addresses, ports) = (list("hostaddr"), list("port"));
        let names = if self.get("host").is_some() { list("host") } else { addresses.clone() };
        ensure!(!names.is_empty() && !names.contains(&""), "the URL has no host; {FORM}");
        ensure!(
            [0, names.len()].contains(&addresses.len()),
            "hostaddr: give one address for each host"
        );
        ensure!(
            [0, 1, names.len()].contains(&ports.len()),
            "port: give one port, or one for each host"
        );
        let host = |(index, name): (usize, &&str)| {
            let given = |text: &&&str| !text.is_empty();
            let port = ports
                .get(index)
                .or(ports.first())
                .filter(given)
                .map_or(Ok(5432), |port| port.parse());
            let address =
                addresses.get(index).filter(given).map(|address| address.parse()).transpose();
            Ok(DatabaseHost {
                name: (*name).to_owned(),
                address: address.ok().context("hostaddr: give IP addresses")?,
                port: port.ok().context("port: give numbers up to 65535")?,
            })
        };
        names.iter().enumerate().map(host).collect()
    }

    fn config(&self) -> Result<Config> {
        let mut settings = "application_name=outbound".to_owned();
        for (key, value) in DRIVER_OPTIONS.split(' ').filter_map(|key| Some((key, self.get(key)?)))
        {
            settings += &format!(" {key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
            ensure!(settings.parse::<Config>().is_ok(), "{key}: this value is not valid");
        }
        let mut config: Config = settings.parse()?;
        if let Some(password) = self
            .password
            .clone()
            .or_else(|| std::env::var("PGPASSWORD").ok().map(String::into_bytes))
        {
            config.password(password);
        }
        ensure!(
            matches!(self.get("gssencmode"), None | Some("disable" | "prefer")),
            "gssencmode: GSSAPI encryption is not supported; use TLS"
        );
        ensure!(
            matches!(
                self.get("target_session_attrs"),
                None | Some("any" | "primary" | "read-write")
            ),
            "target_session_attrs: outbound writes to its database, so use primary, read-write or any"
        );
        // Even for `any`, a standby would be of no use.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(config)
    }
}

impl DatabaseHost {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    fn is_local(&self) -> bool {
        match self.address.or(self.name.parse().ok()) {
            Some(address) => address.is_loopback(),
            None => self.is_socket() || self.name == "localhost",
        }
    }
}

impl std::fmt::Display for DatabaseHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_socket() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}:{}", self.name, self.port)
        }
    }
}

/// Shows only the hosts and ports.
impl std::fmt::Display for DatabaseAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_the_default_for_remote_databases() {
        for (url, mode) in [
            ("postgres://me@db.test/name", SslMode::Require),
            ("postgres://me@localhost,db.test/name", SslMode::Require),
            ("postgres://me@localhost/name?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://me@db.test/name?sslmode=disable", SslMode::Disable),
            ("postgresql://me@[::1]:5433/name?connect_timeout=3", SslMode::Disable),
            ("postgres:///name?host=/run/postgresql", SslMode::Disable),
            ("postgres://me@127.0.0.1/name?sslmode=require", SslMode::Require),
        ] {
            assert_eq!(DatabaseAddress::parse(url).unwrap().ssl_modes, [mode], "{url}");
        }
    }

    #[test]
    fn hosts_and_ports_are_paired_as_in_libpq() {
        for (url, hosts) in [
            ("postgres://a:1,b,[::1]/name", "a:1, b:5432, ::1:5432"),
            ("postgres:///name?host=a,b&port=1,2", "a:1, b:2"),
            ("postgres:///name?host=a%2Cb&port=1", "a:1, b:1"),
            ("postgres://a,b/name?port=,2", "a:5432, b:2"),
            ("postgres://a:1/name?host=b", "b:1"),
            ("postgres://%2Frun%2Fpostgresql/name", "/run/postgresql"),
        ] {
            assert_eq!(DatabaseAddress::parse(url).unwrap().to_string(), hosts, "{url}");
        }
    }

    #[test]
    fn an_option_that_cannot_be_used_is_named() {
        for option in [
            "service=a",
            "sslcrl=a",
            "sslkey=a",
            "sslmode=maybe",
            "gssencmode=require",
            "port=1,2",
            "host=a&host=b",
            "connect_timeout=2s",
            "keepalives=yes",
            "target_session_attrs=standby",
            "target_session_attrs=prefer-standby",
            "target_session_attrs=read-only",
        ] {
            let refusal = DatabaseAddress::parse(&format!("postgres://me:pw@a/name?{option}"))
                .err()
                .expect(option);
            assert!(refusal.to_string().contains(option.split('=').next().unwrap()), "{refusal}");
        }
    }

    #[test]
    fn a_password_that_breaks_the_url_is_not_quoted() {
        for url in [
            "postgres://me:a@hunter2@db.test/name",
            "postgres://me:a?hunter2@db.test/name",
            "postgres://me:hunter2/name",
            "postgres://db.test/name?password=a@hunter2",
            "postgres://db.test/name?password=a&hunter2=b",
            "mysql://me:hunter2@db.test/name",
            "host=db.test password=hunter2",
        ] {
            let refusal = format!("{:#}", DatabaseAddress::parse(url).err().expect(url));
            assert!(refusal.contains("write it like") && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
