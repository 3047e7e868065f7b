//! Opens the files that behave differently depending on who opens them, or whose open can block.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags, Statx, StatxAttributes};
use rustix::io::{Errno, Result};

use super::caller::ThreadStatus;
use super::child;
use super::listener::{Listener, Reply};
use super::paths::{kind_of, status_of};
use super::resolve::{PathArgument, Resolver, is_in_proc};
use crate::files::reopen;

const DEV_TTY: (u32, u32) = (5, 0);
const FIFO_INTERVAL: Duration = Duration::from_millis(2);
/// The kernel's internal error for a call that a signal interrupted, and that may be restarted.
const ERESTARTSYS: i32 = 512;
/// The only files that root may write in `/proc`. The others include the kernel's settings, which
/// are protected by user ID alone.
const PER_PROCESS_FILES: [&str; 8] = [
    "clear_refs",
    "comm",
    "coredump_filter",
    "gid_map",
    "oom_adj",
    "oom_score_adj",
    "setgroups",
    "uid_map",
];

pub struct Open<'a> {
    pub listener: &'a Arc<Listener>,
    pub id: u64,
    pub resolver: &'a Resolver<'a>,
    pub flags: OFlags,
}

impl Open<'_> {
    /// Returns `None` for an ordinary file.
    pub fn open(&self, handle: &OwnedFd, status: &Statx) -> Result<Option<Reply>> {
        let file = match kind_of(status) {
            FileType::Directory if self.flags.contains(OFlags::CREATE) => return Err(Errno::ISDIR),
            FileType::Fifo if !self.flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) => {
                return self.fifo(handle).map(Some);
            }
            FileType::CharacterDevice
                if (status.stx_rdev_major, status.stx_rdev_minor) == DEV_TTY =>
            {
                reopen(self.terminal()?.as_ref().unwrap_or(handle), self.flags)?
            }
            // Skip the `statfs` for most files: only file systems without a disk have major number
            // 0.
            _ if status.stx_dev_major == 0 && is_in_proc(handle) => self.in_proc(handle, status)?,
            _ => return Ok(None),
        };
        Ok(Some(Reply::File(file, self.flags.contains(OFlags::CLOEXEC))))
    }

    fn in_proc(&self, handle: &OwnedFd, status: &Statx) -> Result<OwnedFd> {
        let Resolver { caller, paths } = self.resolver;
        if self.flags.intersects(OFlags::ACCMODE) {
            let path = paths.link_path(handle)?;
            let is_settings = rustix::process::getuid().is_root()
                && paths.is_isolated
                && !PER_PROCESS_FILES.iter().any(|name| path.ends_with(name));
            // Deny a mount point, because a bind mount could give any file an allowed name. Deny
            // `mem`, because it could change the flags of a checked `openat2`.
            if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
                || path.ends_with("mem")
                || is_settings
            {
                return Err(Errno::ACCESS);
            }
        }
        let path = CString::new(format!("/proc/self/fd/{}", handle.as_raw_fd()))
            .map_err(|_| Errno::INVAL)?;
        let flags = self.flags.difference(OFlags::CREATE | OFlags::NOFOLLOW) | OFlags::CLOEXEC;
        child::run(caller, false, || rustix::fs::open(&*path, flags, Mode::empty()).map(Some))
    }

    /// The caller's controlling terminal, unless it is init's own.
    fn terminal(&self) -> Result<Option<OwnedFd>> {
        let caller = self.resolver.caller;
        // Extracts the session ID and the terminal's device number.
        let fields = |stat: &[u8]| {
            let after_name =
                String::from_utf8_lossy(&stat[memchr::memrchr(b')', stat)?..]).into_owned();
            let mut fields = after_name.split(' ').skip(4).map(str::parse::<u32>);
            Some((fields.next()?.ok()?, fields.next()?.ok()?))
        };
        let theirs =
            fields(&caller.read("stat")?).filter(|(_, device)| *device != 0).ok_or(Errno::NXIO)?;
        if std::fs::read("/proc/self/stat").is_ok_and(|own| fields(&own) == Some(theirs)) {
            return Ok(None);
        }
        let device = (rustix::fs::major(theirs.1.into()), rustix::fs::minor(theirs.1.into()));
        let named = PathArgument {
            directory: libc::AT_FDCWD,
            path: format!("/dev/pts/{}", device.1).into(),
        };
        let by_name =
            std::iter::once_with(|| self.resolver.file(&named, true).map(|(handle, _)| handle));
        let is_match = |handle: &OwnedFd| {
            status_of(handle)
                .is_ok_and(|found| (found.stx_rdev_major, found.stx_rdev_minor) == device)
        };
        (0..3)
            .map(|number| caller.descriptor(number))
            .chain(by_name)
            .flatten()
            .find(is_match)
            .ok_or(Errno::NXIO)
            .map(Some)
    }

    /// Waits for the FIFO's other end in a new thread, and stops if the caller gets a signal.
    fn fifo(&self, handle: &OwnedFd) -> Result<Reply> {
        let (handle, flags) = (handle.try_clone().map_err(|_| Errno::MFILE)?, self.flags);
        let reply = move |file: OwnedFd| {
            rustix::fs::fcntl_setfl(&file, flags)
                .map(|()| Reply::File(file, flags.contains(OFlags::CLOEXEC)))
        };
        let is_unnamed = !self.resolver.paths.link_path(&handle)?.is_absolute();
        let mut opened = reopen(&handle, flags | OFlags::NONBLOCK);
        if opened.is_ok() && (is_unnamed || flags.contains(OFlags::WRONLY)) {
            return opened.and_then(reply);
        }
        let (listener, id, directory) =
            (self.listener.clone(), self.id, self.resolver.caller.directory.clone());
        let wait = move || {
            while listener.is_waiting(id) {
                match opened {
                    Err(Errno::NXIO) => opened = reopen(&handle, flags | OFlags::NONBLOCK),
                    Ok(ref reader)
                        if !flags.contains(OFlags::WRONLY) && !has_had_writer(reader) => {}
                    _ => return listener.reply(id, opened.and_then(reply)),
                }
                if opened.is_err() || !flags.contains(OFlags::WRONLY) {
                    if ThreadStatus::read(&directory).is_ok_and(|status| status.has_signal) {
                        return listener.reply(id, Err(Errno::from_raw_os_error(ERESTARTSYS)));
                    }
                    std::thread::sleep(FIFO_INTERVAL);
                }
            }
        };
        std::thread::Builder::new().spawn(wait).map(|_| Reply::Later).map_err(|_| Errno::AGAIN)
    }
}

/// `tee` peeks without consuming data. On an empty pipe it fails with `EAGAIN` only while there is
/// a writer.
fn has_had_writer(reader: &OwnedFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let is_ready =
        poll(&mut [PollFd::new(reader, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    let look = |(_kept, sink): (_, std::io::PipeWriter)| {
        rustix::pipe::tee(reader, sink, 1, rustix::pipe::SpliceFlags::NONBLOCK)
    };
    is_ready || std::io::pipe().is_ok_and(|pipe| look(pipe) != Ok(0))
}
