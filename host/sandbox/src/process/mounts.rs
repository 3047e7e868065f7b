//! Wrappers for the mount system calls.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind_recursive};

/// The source that `mountinfo` shows for the sandbox's own file systems.
pub const OWN_SOURCE: &str = "outbound";

pub fn new_tmpfs(directory: &Path, mode: u32) -> io::Result<()> {
    let (flags, options) = (MountFlags::NOSUID | MountFlags::NODEV, format!("mode={mode:o}"));
    Ok(mount(OWN_SOURCE, directory, "tmpfs", flags, &*CString::new(options)?)?)
}

/// Fails inside a container that masks parts of its `/proc`.
pub fn new_proc(directory: &Path) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    Ok(mount("proc", directory, "proc", flags, None)?)
}

/// The bind is recursive, because a user namespace may not separate a mount from its submounts.
pub fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount_bind_recursive(source, target)?)
}

/// Creates a detached bind mount, which stays usable after `source` becomes unreachable.
pub fn detached_copy(source: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(rustix::mount::open_tree(CWD, source, flags)?)
}

pub fn attach(copy: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(copy, c"", target, c"", flags)?)
}

pub fn make_read_only(mount: impl AsFd, includes_those_beneath: bool) -> io::Result<()> {
    let flags = if includes_those_beneath { libc::AT_RECURSIVE } else { 0 };
    set_attributes(mount, flags, libc::MOUNT_ATTR_RDONLY, 0)
}

pub fn make_writable(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, 0, 0, libc::MOUNT_ATTR_RDONLY)
}

pub fn set_executable(mount: impl AsFd, is_executable: bool) -> io::Result<()> {
    match is_executable {
        true => set_attributes(mount, 0, 0, libc::MOUNT_ATTR_NOEXEC),
        false => set_attributes(mount, 0, libc::MOUNT_ATTR_NOEXEC, 0),
    }
}

fn set_attributes(mount: impl AsFd, flags: i32, attr_set: u64, attr_clr: u64) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let (mount, flags, size) =
        (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the kernel reads an empty string, and a structure of the size given.
    match unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount,
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn exists_unmounted(path: &Path) -> bool {
    let status = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    status.is_ok_and(|status| !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
