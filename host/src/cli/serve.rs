//! `outbound serve`: a host for many containers, which keeps its state on disk.

use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use outbound_policy::config::decode_text;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use super::config::ConfigFile;
use super::state::{LEASE, Opened, Place};
use super::{Verbosity, directories};
use crate::attach::{self, Entrance, Footprint};
use crate::control::{self, Api};
use crate::fleet::Membership;
use crate::gateway::{Gateway, Options};
use crate::intercept::serve_proxy;
use crate::log::{self, Level};
use crate::sandbox::Cover;
use crate::telemetry::Exporter;
use crate::{crypto, listen, random};
use outbound_policy::config::FilesConfig;

#[derive(clap::Args)]
pub struct Flags {
    /// A configuration file in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    place: Place,

    /// What the fleet calls this host [default: the machine's name]
    #[arg(long, value_name = "NAME", requires = "database_url", value_parser = host_name)]
    host_name: Option<String>,

    /// How long this host keeps its containers without word from the database
    #[arg(long, value_name = "N", default_value_t = LEASE.as_secs(), value_parser = clap::value_parser!(u64).range(2..=600))]
    lease_seconds: u64,

    /// Serve the explicit proxy here, such as 127.0.0.1:3128
    #[arg(long, value_name = "ADDR")]
    proxy_listen: Option<SocketAddr>,

    /// The proxy's address as workloads reach it, for their proxyUrl [default: that of --proxy-listen]
    #[arg(long, value_name = "HOST:PORT", requires = "proxy_listen", value_parser = host_and_port)]
    proxy_address: Option<String>,

    /// Also serve the API here, to bearer tokens; beyond loopback it needs TLS
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,

    /// The certificate chain for --listen, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", requires = "listen")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Serve --listen without TLS beyond loopback, so that tokens and secrets travel in the clear
    #[arg(long, requires = "listen", conflicts_with = "tls_cert")]
    danger_plaintext: bool,

    /// Also let sidecars with an attach token in on this socket, which any user can open
    #[arg(long, value_name = "PATH")]
    attach_socket: Option<PathBuf>,

    /// How long running requests get to finish after SIGTERM
    #[arg(long, value_name = "N", default_value_t = 30)]
    drain_seconds: u64,

    /// How lines on standard error are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    #[command(flatten)]
    verbosity: Verbosity,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// How long the exit waits for a standard error that takes no line.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(flags: &Flags) -> Result<()> {
    flags.verbosity.apply();
    log::name_containers();
    if flags.log_format == LogFormat::Json {
        log::write_json();
    }
    super::harden_host()?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the host's threads")?;
    let _log = log::Background::start(Some(LOG_TIMEOUT));
    let served = runtime.block_on(run(flags));
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    served
}

async fn run(flags: &Flags) -> Result<()> {
    let file = ConfigFile::read(flags.config.as_deref())?;
    if file.config.files != FilesConfig::default() {
        let why =
            "a server starts no command; put this table in the configuration of `outbound run`";
        return Err(file.explain(&outbound_policy::Place::at("files").invalid(why)));
    }
    let tls = tls(flags)?;
    let lease = Duration::from_secs(flags.lease_seconds);
    let Opened { named, directory, key_file, state, lock: _lock } =
        flags.place.open_for_host(lease)?;
    let membership =
        state.database.as_ref().map(|_| membership(flags, &directory, lease)).transpose()?;

    let (proxy, remote) =
        (bind("--proxy-listen", flags.proxy_listen).await?, bind("--listen", flags.listen).await?);
    let own_addresses = proxy.iter().chain(&remote).map(|(_, address)| *address).collect();
    let options = Options {
        cache: Some(directory.join(directories::COMPILED)),
        state: Some(state),
        membership,
        directory: Some(directory.clone()),
        own_addresses,
        ..Options::default()
    };
    let gateway = Gateway::load(&file.config, options)
        .await
        .map_err(|error| error.explained(|invalid| file.explain(invalid)))?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    gateway.join_fleet().await.context("cannot join the fleet")?;
    gateway.audit_start().await;

    let mut footprint = Footprint::of(&file.config, flags.config.as_deref());
    footprint.add(Cover::Hidden, [&named, &key_file].into_iter().chain(&flags.tls_key));
    footprint.add(Cover::ReadOnly, &flags.tls_cert);
    footprint.add_search_paths(&file.config);
    footprint.add(Cover::Hidden, &file.config.jobs.inputs);
    let api = Api::new(
        gateway.clone(),
        flags.proxy_address.clone().or_else(|| Some(proxy.as_ref()?.1.to_string())),
    );
    tokio::spawn(attach::serve(
        gateway.clone(),
        bind_unix(&directory.join(attach::SOCKET_FILE))?,
        Entrance::Private(footprint),
    ));
    if let Some(path) = &flags.attach_socket {
        let entrance = Entrance::Public(listen::places_for_strangers());
        tokio::spawn(attach::serve(
            gateway.clone(),
            bind_public(path).context("--attach-socket")?,
            entrance,
        ));
    }
    tokio::spawn(control::serve_local(
        api.clone(),
        bind_unix(&directory.join(control::SOCKET_FILE))?,
    ));
    tokio::spawn(api.clone().serve_other_hosts());
    if let Some((listener, address)) = proxy {
        log::line(Level::Info, format_args!("proxy on {address}"));
        let (gateway, places, work) =
            (gateway.clone(), listen::places_for_strangers(), gateway.drain.work());
        tokio::spawn(listen::serve_tcp(listener, places, work, move |stream, place| {
            serve_proxy(gateway.clone(), stream, place)
        }));
    }
    if let Some((listener, address)) = remote {
        log::line(
            Level::Info,
            format_args!("API on {}://{address}", if tls.is_some() { "https" } else { "http" }),
        );
        tokio::spawn(control::serve_remote(api, listener, tls));
    }
    tokio::spawn(gateway.clone().keep_tidy());
    tokio::spawn(gateway.clone().keep_state());
    tokio::spawn(gateway.clone().clear_after_jobs());
    tokio::spawn(Exporter::run(gateway.clone()));
    for name in gateway.handlers.declared.keys() {
        tokio::spawn(gateway.clone().watch_file(name.clone()));
    }
    log::line(Level::Info, "ready");
    tell_systemd("READY=1");

    let mut told_to_end =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    told_to_end().await;
    log::line(Level::Info, "draining");
    tell_systemd("STOPPING=1");
    tokio::select! {
    () = gateway.drain.run() => {}
    () = tokio::time::sleep(Duration::from_secs(flags.drain_seconds)) => log::line(Level::Warn, "ending the requests that are still running"),
    () = told_to_end() => {} }
    gateway.jobs.cancel_all().await;
    gateway.close().await;
    let own = [attach::SOCKET_FILE, control::SOCKET_FILE].map(|name| directory.join(name));
    for socket in own.iter().chain(&flags.attach_socket) {
        let _ = std::fs::remove_file(socket);
    }
    Ok(())
}

fn membership(flags: &Flags, directory: &Path, lease: Duration) -> Result<Membership> {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let (name, found) = (flags.host_name.clone().unwrap_or(machine), directory.metadata()?);
    // The directory is locked, so a host that had it since this boot has ended.
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| random::hex::<16>());
    Ok(Membership {
        place: crypto::sha256(format!("{boot} {} {} {name}", found.dev(), found.ino())),
        name,
        lease,
    })
}

fn host_name(text: &str) -> Result<String, &'static str> {
    crate::container::check_id(text).map(|()| text.to_owned())
}

/// As `sd_notify` does, if a service manager has asked for it.
fn tell_systemd(state: &str) {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    let Ok(socket) = std::env::var("NOTIFY_SOCKET") else { return };
    let address = socket
        .strip_prefix('@')
        .map_or_else(|| SocketAddr::from_pathname(&socket), SocketAddr::from_abstract_name);
    let _ = address
        .and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address));
}

fn host_and_port(text: &str) -> Result<String> {
    match outbound_policy::Host::with_port(text) {
        Ok((host, Some(port))) => Ok(format!("{host}:{port}")),
        _ => bail!("write it like proxy.example.com:3128"),
    }
}

async fn bind(
    flag: &str,
    address: Option<SocketAddr>,
) -> Result<Option<(TcpListener, SocketAddr)>> {
    let Some(address) = address else { return Ok(None) };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("{flag}: cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    Ok(Some((listener, bound)))
}

/// The state is locked, so a socket that is there is a dead host's.
fn bind_unix(path: &Path) -> Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => anyhow!(
            "{} is too long a path for a socket; choose a shorter directory",
            path.display()
        ),
        _ => anyhow!("cannot listen on {}: {error}", path.display()),
    })
}

/// It takes the place of nothing but a dead socket.
fn bind_public(path: &Path) -> Result<UnixListener> {
    if let Ok(found) = path.symlink_metadata()
        && (!found.file_type().is_socket() || std::os::unix::net::UnixStream::connect(path).is_ok())
    {
        bail!(
            "{} is in use; give the path of a socket to make, such as /run/outbound/attach.sock",
            path.display()
        );
    }
    if let Some(parent) = path.parent().filter(|parent| *parent != "" && !parent.exists()) {
        std::fs::create_dir(parent)
            .with_context(|| format!("cannot make the directory {}", parent.display()))?;
        std::fs::set_permissions(parent, std::fs::Permissions::from_mode(0o755))?;
    }
    let listener = bind_unix(path)?;
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn tls(flags: &Flags) -> Result<Option<TlsAcceptor>> {
    let (Some(chain), Some(key)) = (&flags.tls_cert, &flags.tls_key) else {
        if flags.listen.is_some_and(|address| !address.ip().is_loopback())
            && !flags.danger_plaintext
        {
            bail!(
                "--listen: beyond loopback, tokens and secrets need TLS; add --tls-cert and --tls-key"
            );
        }
        return Ok(None);
    };
    let text = |flag: &str, path: &Path| {
        let bytes = std::fs::read(path)
            .with_context(|| format!("{flag}: {} cannot be read", path.display()))?;
        decode_text(&bytes).map_err(|_| anyhow!("{flag}: {} is not PEM text", path.display()))
    };
    let certificates = CertificateDer::pem_slice_iter(text("--tls-cert", chain)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    let certificates = certificates
        .filter(|found| !found.is_empty())
        .with_context(|| format!("--tls-cert: {} holds no PEM certificate", chain.display()))?;
    let private = PrivateKeyDer::from_pem_slice(text("--tls-key", key)?.as_bytes()).ok();
    let private = private.with_context(|| {
        format!("--tls-key: {} holds no unencrypted PEM private key", key.display())
    })?;
    let config = crypto::server()
        .with_no_client_auth()
        .with_single_cert(certificates, private)
        .context("--tls-key does not go with --tls-cert")?;
    Ok(Some(Arc::new(config).into()))
}
