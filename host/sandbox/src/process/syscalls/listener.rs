//! The kernel's interface for intercepted calls: see seccomp_unotify(2).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;

const SET_FLAGS: libc::Ioctl = 0x4008_2104;
/// Wakes each side on the CPU that the other is leaving. Needs Linux 6.6.
const SYNC_WAKE_UP: usize = 1;

pub struct Listener(OwnedFd);

pub enum Reply {
    Done,
    /// The call returns this file. The flag is close-on-exec.
    File(OwnedFd, bool),
    /// The kernel performs the call, with whatever its arguments are by then.
    Continue,
    /// Another thread will reply.
    Later,
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        let listener = Self(descriptor);
        // SAFETY: this request takes its argument by value.
        let _ = unsafe {
            listener.control(SET_FLAGS, std::ptr::without_provenance_mut::<()>(SYNC_WAKE_UP))
        };
        listener
    }

    pub fn receive(&self) -> Result<libc::seccomp_notif> {
        // SAFETY: zero is valid for the structure, and the request fills one.
        unsafe {
            let mut notification: libc::seccomp_notif = std::mem::zeroed();
            self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification)
                .map(|()| notification)
        }
    }

    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: the request reads one ID.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw mut id) }.is_ok()
    }

    /// It is not an error if the caller has been killed in the meantime.
    pub fn reply(&self, id: u64, reply: Result<Reply>) {
        let (error, flags) = match reply {
            Ok(Reply::Later) => return,
            Ok(Reply::Done) => (0, 0),
            Ok(Reply::Continue) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::File(file, closes_on_exec)) => {
                match self.inject_descriptor(id, &file, closes_on_exec) {
                    Ok(()) => return,
                    Err(error) => (-error.raw_os_error(), 0),
                }
            }
            Err(error) => (-error.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: the request reads one response.
        let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
    }

    fn inject_descriptor(&self, id: u64, file: &OwnedFd, closes_on_exec: bool) -> Result<()> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the request reads one such structure.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw mut request) }
    }

    /// # Safety
    /// `argument` must be what `request` expects.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: *mut T) -> Result<()> {
        // SAFETY: the caller guarantees that `argument` suits `request`.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) } {
            0.. => Ok(()),
            _ => Err(super::last_errno()),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
