//! Finds an open file's path in the sandbox's own view, whichever mount the caller reached it
//! through.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use outbound_policy::FileAccess;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::procfs::ProcFs;
use crate::files::open_no_symlinks;
use crate::process::mounts::OWN_SOURCE;

/// The magic numbers of btrfs, bcachefs and overlayfs, where a file's device number can differ from
/// its mount's.
const WITH_MANY_DEVICES: [u32; 3] = [0x9123_683e, 0xca45_1a4e, 0x794c_7630];

pub struct PathFinder {
    mounts: Vec<Mount>,
    mount_ids: HashSet<u64>,
    /// The devices that hold the machine's files.
    devices: HashSet<(u32, u32)>,
    /// Open files that the command inherited, which may be outside its view.
    inherited: Vec<(OwnedFd, Statx)>,
    descriptors: OwnedFd,
    pub procfs: ProcFs,
    /// Whether system files are read-only. If so, the kernel's settings must be read-only too.
    pub is_isolated: bool,
}

/// A line of `mountinfo`.
struct Mount {
    id: u64,
    device: (u32, u32),
    /// The directory of the file system that is mounted.
    root: PathBuf,
    point: PathBuf,
    holds_files: bool,
}

pub fn status_of(handle: impl AsFd) -> Result<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::MNT_ID;
    rustix::fs::statx(handle, c"", AtFlags::EMPTY_PATH, wanted)
}

pub fn kind_of(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

fn device_of(status: &Statx) -> (u32, u32) {
    (status.stx_dev_major, status.stx_dev_minor)
}

fn is_same(one: &Statx, other: &Statx) -> bool {
    (device_of(one), one.stx_ino) == (device_of(other), other.stx_ino)
}

impl PathFinder {
    /// Call this before applying the overlay mounts. The kernel may drop those, and reuse their IDs
    /// for a nested sandbox's mounts.
    pub fn new(is_isolated: bool) -> anyhow::Result<Self> {
        let mounts = Mount::parse_all(&std::fs::read("/proc/self/mountinfo")?);
        let is_inherited = |number: &i32| {
            // SAFETY: it only reads a descriptor's flags.
            unsafe { libc::fcntl(*number, libc::F_GETFD) == 0 }
        };
        let numbers = std::fs::read_dir("/proc/self/fd")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let inherited =
            numbers.collect::<Vec<i32>>().into_iter().filter(is_inherited).filter_map(|number| {
                // SAFETY: the descriptor is open, because init never closes what it inherited.
                let file = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
                let status =
                    status_of(file).ok().filter(|status| kind_of(status) != FileType::Directory)?;
                Some((file.try_clone_to_owned().ok()?, status))
            });
        let paths = Self {
            mount_ids: mounts.iter().map(|mount| mount.id).collect(),
            devices: mounts
                .iter()
                .filter(|mount| mount.holds_files)
                .map(|mount| mount.device)
                .collect(),
            mounts,
            inherited: inherited.collect(),
            descriptors: rustix::fs::open(
                "/proc/self/fd",
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )?,
            procfs: ProcFs::detect()?,
            is_isolated,
        };
        anyhow::ensure!(
            paths.procfs.directory_of(1).is_ok(),
            "/proc is partly masked, which needs Linux 6.9; in Docker, add `--security-opt systempaths=unconfined`"
        );
        Ok(paths)
    }

    pub fn inherited_files(&self) -> Vec<(FileAccess, PathBuf)> {
        let accesses = |(file, _): &(OwnedFd, Statx)| {
            let mode = rustix::fs::fcntl_getfl(file).unwrap_or(OFlags::RDWR) & OFlags::ACCMODE;
            let path = self.link_path(file).unwrap_or_default();
            let all = [(FileAccess::Read, OFlags::WRONLY), (FileAccess::Write, OFlags::RDONLY)];
            all.into_iter()
                .filter(move |(_, other)| mode != *other)
                .map(move |(access, _)| (access, path.clone()))
        };
        self.inherited.iter().flat_map(accesses).collect()
    }

    /// A file that was inherited for reading, as with `<`, may not be reopened for writing, nor the
    /// reverse.
    pub fn check_inherited(&self, status: &Statx, flags: OFlags) -> Result<()> {
        let is_match = |own: &Statx| {
            own.stx_mnt_id == status.stx_mnt_id
                && is_same(own, status)
                && kind_of(own) == FileType::RegularFile
        };
        let mut modes = self
            .inherited
            .iter()
            .filter(|(_, own)| is_match(own))
            .filter_map(|(file, _)| rustix::fs::fcntl_getfl(file).ok())
            .peekable();
        let allows = |mode: OFlags| match mode & OFlags::ACCMODE {
            OFlags::RDONLY => !flags.intersects(OFlags::ACCMODE | OFlags::TRUNC),
            mode => mode == OFlags::RDWR || flags & OFlags::ACCMODE == mode,
        };
        if modes.peek().is_none() || modes.any(allows) { Ok(()) } else { Err(Errno::ACCESS) }
    }

    /// Returns an empty path if the file is not one of the machine's. Denies access if the path
    /// cannot be determined.
    pub fn locate(&self, handle: impl AsFd, status: &Statx, caller: &Caller) -> Result<PathBuf> {
        let shown = self.link_path(&handle)?;
        if self.mount_ids.contains(&status.stx_mnt_id) {
            // The kernel appends this suffix to the path of a removed file.
            let former = shown.as_os_str().as_bytes().strip_suffix(b" (deleted)");
            let former = former.filter(|_| !self.is_at(&shown, status));
            return Ok(former.map_or_else(
                || shown.clone(),
                |former| OsString::from_vec(former.to_vec()).into(),
            ));
        }
        let has_many_devices = || {
            rustix::fs::fstatfs(&handle)
                .is_ok_and(|found| WITH_MANY_DEVICES.contains(&(found.f_type as u32)))
        };
        if !self.devices.contains(&device_of(status)) && !has_many_devices() {
            return Ok(PathBuf::new());
        } else if self.is_at(&shown, status) {
            return Ok(shown);
        } else if self.inherited.iter().any(|(_, inherited)| is_same(inherited, status)) {
            return Ok(PathBuf::new());
        }
        // The caller can change its mounts at any time, so the result is verified with `is_at`.
        let theirs = Mount::parse_all(&caller.read("mountinfo")?);
        let mount =
            theirs.iter().find(|mount| mount.id == status.stx_mnt_id).ok_or(Errno::ACCESS)?;
        let root =
            std::fs::read_link(format!("{}/root", caller.directory)).map_err(|_| Errno::ACCESS)?;
        let below = shown.strip_prefix(&root).ok().map(|below| Path::new("/").join(below));
        let below = below.as_ref().and_then(|below| below.strip_prefix(&mount.point).ok());
        let on_device = mount.root.join(below.ok_or(Errno::ACCESS)?);
        let ours = self.mounts.iter().filter(|own| own.device == mount.device);
        ours.filter_map(|own| {
            Some(own.point.iter().chain(on_device.strip_prefix(&own.root).ok()?).collect())
        })
        .find(|path: &PathBuf| self.is_at(path, status))
        .ok_or(Errno::ACCESS)
    }

    /// The file's path in the mount namespace where it was opened.
    pub fn link_path(&self, handle: impl AsFd) -> Result<PathBuf> {
        let number = rustix::path::DecInt::from_fd(handle);
        Ok(OsString::from_vec(
            rustix::fs::readlinkat(&self.descriptors, number, Vec::new())?.into_bytes(),
        )
        .into())
    }

    fn is_at(&self, path: &Path, status: &Statx) -> bool {
        path.is_absolute()
            && open_no_symlinks(CWD, path)
                .and_then(status_of)
                .is_ok_and(|found| is_same(&found, status))
    }
}

impl Mount {
    fn parse_all(table: &[u8]) -> Vec<Self> {
        table.split(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [id, _, device, root, point, .., kind, source, _] = fields[..] else { return None };
        let (major, minor) = str::from_utf8(device).ok()?.split_once(':')?;
        Some(Self {
            id: str::from_utf8(id).ok()?.parse().ok()?,
            device: (major.parse().ok()?, minor.parse().ok()?),
            root: unescape(root),
            point: unescape(point),
            holds_files: source != OWN_SOURCE.as_bytes()
                && !matches!(kind, b"devpts" | b"devtmpfs" | b"proc" | b"sysfs"),
        })
    }
}

/// `mountinfo` escapes white space and backslashes in octal.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(
            str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        );
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
