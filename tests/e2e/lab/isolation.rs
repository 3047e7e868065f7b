//! The whole suite runs in network and mount namespaces of its own, with no route to anywhere, so
//! that not even a broken guard can send a packet off the machine.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// The suite's own tmpfs. Every user can reach it, and it disappears with the suite.
pub const ROOT: &str = "/dev/shm";
pub const BINARY: &str = "/dev/shm/bin/outbound";
/// Assigned to `lo`, for tests that need an origin that the address guard treats as public. The
/// address is in an unallocated block.
pub const PUBLIC_ADDRESS: Ipv6Addr = Ipv6Addr::new(0x3f00, 0, 0, 0, 0, 0, 0, 1);

static ENTERED: OnceLock<io::Result<()>> = OnceLock::new();

/// A process can enter a user namespace only while it has one thread, so this runs before `main`.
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
    // SAFETY: the set is initialized before it is read. With these arguments neither call fails.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
    }
    rustix::process::umask(0o022.into());

    // SAFETY: the table of file descriptors stays shared.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() {
        unshare(UnshareFlags::NEWUSER)?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    mount("tests", ROOT, "tmpfs", MountFlags::empty(), None)?;

    fs::create_dir(Path::new(BINARY).parent().unwrap())?;
    File::create(BINARY)?;
    mount_bind_recursive(
        std::env::var_os("OUTBOUND_BIN")
            .map_or_else(|| target_directory().join("outbound"), PathBuf::from),
        BINARY,
    )?;
    // The lab's user may not have access to the original locations.
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools");
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    for (name, source) in [("tools", &*tools), ("rust", toolchain)] {
        let target = format!("{ROOT}/{name}");
        fs::create_dir(&target)?;
        if source.exists() {
            mount_bind_recursive(source, &target)?;
        }
    }
    let hosts = format!(
        "127.0.0.1 localhost\n{PUBLIC_ADDRESS} api.github.com registry.npmjs.org other.test\n"
    );
    for (name, content) in [("resolv.conf", "nameserver 127.0.0.1\n"), ("hosts", &hosts)] {
        let file = Path::new(ROOT).join(name);
        fs::write(&file, content)?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
        mount_bind_recursive(&file, format!("/etc/{name}"))?;
    }
    configure_loopback()
}

pub fn configure_loopback() -> io::Result<()> {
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
