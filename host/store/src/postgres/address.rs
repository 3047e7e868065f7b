//! Parses a database URL. Error messages never quote a part of the URL that could be the password.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use outbound_common::{crypto, roots};
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

pub const URL_VARIABLE: &str = "OUTBOUND_DATABASE_URL";
const FORM: &str = "write it like postgres://USER:PASSWORD@HOST:5432/NAME, with any of @ : / ? % in the password percent-encoded";

pub struct DatabaseAddress {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl DatabaseAddress {
    pub fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        ensure!(
            (base.starts_with("postgres://") || base.starts_with("postgresql://"))
                && base.matches('@').count() <= 1
                && !query.contains('@'),
            "this is not the URL of a PostgreSQL database; {FORM}"
        );
        let (mut mode, mut root_files, mut rest) = (None, Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => {
                    root_files.push(PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()))
                }
                Some(("sslcert" | "sslkey", _)) => {
                    bail!("client certificates are not supported; give a password")
                }
                _ => rest.push(pair),
            }
        }
        let parsed = format!("{base}?{}", rest.join("&")).parse::<Config>();
        let mut config =
            parsed.ok().filter(|config| !config.get_hosts().is_empty()).with_context(|| {
                format!("the URL has no host, or has an invalid port or option; {FORM}")
            })?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let has_tls = match mode {
            None => !root_files.is_empty() || !config.get_hosts().iter().all(is_local),
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => bail!("sslmode: use verify-full, or disable to connect without TLS"),
        };
        config.ssl_mode(if has_tls { SslMode::Require } else { SslMode::Disable });
        let tls = match has_tls {
            true => {
                let read = |path: &PathBuf| {
                    roots::read(path)
                        .map_err(|why| anyhow!("sslrootcert: {} {why}", path.display()))
                };
                roots::client_config(
                    &root_files.iter().map(read).collect::<Result<Vec<_>>>()?.concat(),
                )
                .context("this machine has no root certificates; give sslrootcert=FILE")?
            }
            false => crypto::client()
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth(),
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// Shows only the hosts and ports.
impl std::fmt::Display for DatabaseAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ports = self.config.get_ports().iter().cycle().chain([&5432].into_iter().cycle());
        let hosts = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(directory) => directory.display().to_string(),
        });
        f.write_str(&hosts.collect::<Vec<_>>().join(", "))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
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
            ("postgres://me@db.test/name?sslmode=disable", SslMode::Disable),
            ("postgresql://me@[::1]:5433/name?connect_timeout=3", SslMode::Disable),
            ("postgres:///name?host=/run/postgresql", SslMode::Disable),
            ("postgres://me@127.0.0.1/name?sslmode=require", SslMode::Require),
        ] {
            assert_eq!(DatabaseAddress::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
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
