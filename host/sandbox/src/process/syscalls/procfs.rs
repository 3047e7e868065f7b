//! Finds a thread's directory in `/proc`, which may be the sandbox's own or the machine's.

use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());

pub struct ProcFs {
    /// Whether `/proc` belongs to the sandbox's PID namespace.
    is_own: bool,
}

impl ProcFs {
    pub fn detect() -> std::io::Result<Self> {
        Ok(Self { is_own: std::fs::read_link("/proc/self")? == Path::new("1") })
    }

    /// In the machine's `/proc`, a thread has a different ID from the one that init knows.
    pub fn directory_of(&self, thread: i32) -> Result<String> {
        if self.is_own {
            return Ok(format!("/proc/{thread}"));
        }
        let handle = pidfd_open(Pid::from_raw(thread).ok_or(Errno::SRCH)?, PIDFD_THREAD)?;
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd()))
            .unwrap_or_default();
        let number = info.lines().find_map(|line| line.strip_prefix("Pid:"));
        Ok(format!("/proc/{}", number.ok_or(Errno::SRCH)?.trim()))
    }
}
