//! The whole suite runs in network and mount namespaces of its own, with no route to anywhere, so
//! that not even a broken guard can send a packet off the machine.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

/// A file system of the suite's own, which every user can reach and which vanishes with the suite.
pub const ROOT: &str = "/dev/shm";
pub const BINARY: &str = "/dev/shm/bin/outbound";
/// Assigned to `lo` here, for the tests that need an origin which the address guard takes for
/// public. It lies in a block that is not allocated to anyone.
pub const PUBLIC_ADDRESS: Ipv6Addr = Ipv6Addr::new(0x3f00, 0, 0, 0, 0, 0, 0, 1);

static ENTERED: OnceLock<io::Result<()>> = OnceLock::new();

/// A user namespace can be entered only while there is one thread, so this runs before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn run() {
        ENTERED.get_or_init(enter);
    }
    run
};

pub fn assert_entered() {
    if let Err(error) = ENTERED.get().unwrap() {
        panic!(
            "the suite cannot isolate itself ({error}); it needs user namespaces, and the binary that scripts/test builds"
        );
    }
}

pub fn target_directory() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

fn enter() -> io::Result<()> {
    // A runner may start the suite with signals ignored, which every command would inherit.
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
    {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    nix::sys::signal::SigSet::empty().thread_set_mask()?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));

    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount(Some("tests"), ROOT, Some("tmpfs"), MsFlags::empty(), NONE)?;

    fs::create_dir(Path::new(BINARY).parent().unwrap())?;
    File::create(BINARY)?;
    bind(
        &std::env::var_os("OUTBOUND_BIN")
            .map_or_else(|| target_directory().join("outbound"), PathBuf::from),
        BINARY,
    )?;
    // Where these are, the lab's user may not be let in.
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools");
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    for (name, source) in [("tools", &*tools), ("rust", toolchain)] {
        let target = format!("{ROOT}/{name}");
        fs::create_dir(&target)?;
        if source.exists() {
            bind(source, &target)?;
        }
    }
    let hosts = format!(
        "127.0.0.1 localhost\n{PUBLIC_ADDRESS} api.github.com registry.npmjs.org other.test\n"
    );
    for (name, content) in [("resolv.conf", "nameserver 127.0.0.1\n"), ("hosts", &hosts)] {
        let file = Path::new(ROOT).join(name);
        fs::write(&file, content)?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
        bind(&file, &format!("/etc/{name}"))?;
    }
    configure_loopback()
}

const NONE: Option<&str> = None;

fn bind(source: &Path, target: &str) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

fn configure_loopback() -> io::Result<()> {
    let check = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let socket = UdpSocket::bind("[::]:0")?;
    // SAFETY: zero is valid for both structures, and each ioctl gets the one that it expects.
    unsafe {
        let mut link: libc::ifreq = std::mem::zeroed();
        (link.ifr_name[0], link.ifr_name[1]) = (b'l' as _, b'o' as _);
        link.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &link))?;
        let address = libc::in6_ifreq {
            ifr6_addr: libc::in6_addr { s6_addr: PUBLIC_ADDRESS.octets() },
            ifr6_prefixlen: 128,
            ifr6_ifindex: 1,
        };
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &address))
    }
}
