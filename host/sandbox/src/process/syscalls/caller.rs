//! The thread that made an intercepted call: its memory, its directories and its credentials.

use std::collections::HashMap;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::procfs::{PIDFD_THREAD, ProcFs};

/// The most callers to cache. Each holds two descriptors.
const MAX_CACHED: usize = 64;
/// The smallest page size, and also the maximum length of a path.
const PAGE: usize = 4096;
/// The capabilities that can affect a file operation.
const FILE_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID);

pub struct Caller {
    /// The thread's directory in `/proc`.
    pub directory: String,
    pub thread: i32,
    pub status: ThreadStatus,
    handle: OwnedFd,
    /// Before Linux 6.9, only the main thread of a process can have a pidfd.
    pidfd: Option<OwnedFd>,
}

/// A cache of recent callers, because reading a thread's status costs more than most calls do.
#[derive(Default)]
pub struct Callers {
    known: HashMap<i32, Rc<Caller>>,
    /// The umasks that threads are about to set. Threads share a umask, so nothing is cached until
    /// these have taken effect.
    changing: HashMap<i32, u32>,
}

#[derive(Clone)]
pub struct ThreadStatus {
    pub identity: FileIdentity,
    /// The process ID and thread ID in each PID namespace, from that of `/proc` inward.
    pub process_ids: Vec<i32>,
    pub thread_ids: Vec<i32>,
    pub has_signal: bool,
}

/// The credentials that the kernel checks a file operation against, and applies to a new file.
#[derive(Clone, PartialEq)]
pub struct FileIdentity {
    pub user: u32,
    group: u32,
    groups: Vec<Gid>,
    /// The capabilities in the thread's own user namespace.
    pub capabilities: CapabilitySet,
    umask: u32,
}

/// The supervisor thread's original and current credentials.
pub struct Credentials {
    own: FileIdentity,
    current: FileIdentity,
}

pub fn read_memory(thread: i32, address: usize, buffer: &mut [u8]) -> Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), ..local };
    // SAFETY: the kernel writes only to `buffer`, and checks the address in the other process.
    match unsafe { libc::process_vm_readv(thread, &raw const local, 1, &raw const remote, 1, 0) } {
        -1 => Err(super::last_errno()),
        length if length.cast_unsigned() == buffer.len() => Ok(()),
        _ => Err(Errno::FAULT),
    }
}

pub fn read_string(thread: i32, mut address: usize) -> Result<Vec<u8>> {
    let mut string = Vec::new();
    while string.len() < PAGE {
        // Read in small pieces, because most paths are short and the next page may not be mapped.
        let mut buffer = [0; 512];
        let length = buffer.len().min(PAGE - address % PAGE);
        read_memory(thread, address, &mut buffer[..length])?;
        let end = memchr::memchr(0, &buffer[..length]);
        string.extend_from_slice(&buffer[..end.unwrap_or(length)]);
        if end.is_some() {
            return Ok(string);
        }
        address += length;
    }
    Err(Errno::NAMETOOLONG)
}

impl Callers {
    pub fn get(&mut self, thread: i32, procfs: &ProcFs) -> Result<Rc<Caller>> {
        if let Some(caller) = self.known.get(&thread) {
            return Ok(caller.clone());
        }
        self.changing.retain(|thread, umask| {
            procfs
                .directory_of(*thread)
                .and_then(|directory| ThreadStatus::read(&directory))
                .is_ok_and(|status| status.identity.umask != *umask)
        });
        let caller = Rc::new(Caller::new(thread, procfs)?);
        if self.known.len() == MAX_CACHED {
            self.forget();
        }
        self.known.extend(self.changing.is_empty().then(|| (thread, caller.clone())));
        Ok(caller)
    }

    /// Clears the cache. Call this before credentials change, and often enough that no cached
    /// thread ID is reused.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn expect_umask(&mut self, thread: i32, umask: u32) {
        self.changing.insert(thread, umask & 0o777);
        self.forget();
    }
}

impl Caller {
    fn new(thread: i32, procfs: &ProcFs) -> Result<Self> {
        let (directory, id) =
            (procfs.directory_of(thread)?, Pid::from_raw(thread).ok_or(Errno::SRCH)?);
        Ok(Self {
            status: ThreadStatus::read(&directory)?,
            handle: rustix::fs::open(&directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            pidfd: pidfd_open(id, PIDFD_THREAD)
                .or_else(|_| pidfd_open(id, PidfdFlags::empty()))
                .ok(),
            directory,
            thread,
        })
    }

    /// Opens the target of one of the thread's links in `/proc`, such as `cwd`.
    pub fn follow(&self, link: &str) -> Result<OwnedFd> {
        rustix::fs::openat(&self.handle, link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        match (number, &self.pidfd) {
            (libc::AT_FDCWD, _) => self.follow("cwd"),
            (_, Some(pidfd)) => pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty()),
            _ => self
                .follow(&format!("fd/{number}"))
                .map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error }),
        }
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        read_all(&format!("{}/{file}", self.directory))
    }
}

impl ThreadStatus {
    pub fn read(directory: &str) -> Result<Self> {
        let text = read_all(&format!("{directory}/status"))?;
        // Skip the first line, which has the thread's name and may not be UTF-8.
        let rest = &text[memchr::memchr(b'\n', &text).unwrap_or_default()..];
        str::from_utf8(rest).ok().and_then(Self::parse).ok_or(Errno::SRCH)
    }

    fn parse(mut text: &str) -> Option<Self> {
        // Fields must be requested in the order in which they appear in the file.
        let mut field = |name: &str| {
            text = &text[memchr::memmem::find(text.as_bytes(), name.as_bytes())? + name.len()..];
            Some(text.lines().next()?.split_ascii_whitespace())
        };
        let umask = u32::from_str_radix(field("\nUmask:")?.next()?, 8).ok()?;
        let (user, group) =
            (field("\nUid:")?.nth(3)?.parse().ok()?, field("\nGid:")?.nth(3)?.parse().ok()?);
        let groups =
            field("\nGroups:")?.filter_map(|id| id.parse().ok()).map(Gid::from_raw).collect();
        let process_ids = field("\nNStgid:")?.filter_map(|id| id.parse().ok()).collect();
        let thread_ids = field("\nNSpid:")?.filter_map(|id| id.parse().ok()).collect();
        let mut bits = |name| u64::from_str_radix(field(name)?.next()?, 16).ok();
        let has_signal = (bits("\nSigPnd:")? | bits("\nShdPnd:")?) & !bits("\nSigBlk:")? != 0;
        let capabilities = CapabilitySet::from_bits_retain(bits("\nCapEff:")?);
        Some(Self {
            identity: FileIdentity { user, group, groups, capabilities, umask },
            process_ids,
            thread_ids,
            has_signal,
        })
    }
}

/// Reads a file in `/proc` without first asking for its length, which it does not have.
fn read_all(path: &str) -> Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::with_capacity(PAGE);
    std::fs::File::from(file).take(u64::MAX).read_to_end(&mut text).map_err(|_| Errno::SRCH)?;
    Ok(text)
}

impl Credentials {
    pub fn own() -> Result<Self> {
        let own = ThreadStatus::read("/proc/thread-self")?.identity;
        Ok(Self { current: own.clone(), own })
    }

    pub(crate) fn assume(&mut self, caller: &Caller) -> Result<()> {
        let mut wanted = caller.status.identity.clone();
        // Another user's capabilities come from a nested user namespace. They would grant more here
        // than they do there, so drop them.
        let kept =
            if wanted.user == self.own.user { FILE_CAPABILITIES } else { CapabilitySet::empty() };
        wanted.capabilities = wanted.capabilities & kept | CapabilitySet::SYS_PTRACE;
        self.set(wanted)
    }

    pub fn restore(&mut self) -> Result<()> {
        self.set(self.own.clone())
    }

    fn set(&mut self, wanted: FileIdentity) -> Result<()> {
        let permitted = self.own.capabilities;
        let set_effective = |effective| {
            thread::set_capabilities(
                None,
                CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() },
            )
        };
        let ids =
            |identity: &FileIdentity| (identity.user, identity.group, identity.groups.clone());
        let has_other_ids = ids(&wanted) != ids(&self.current) && self.own.user == 0;
        if has_other_ids {
            set_effective(permitted)?;
            if wanted.groups != self.current.groups {
                thread::set_thread_groups(&wanted.groups)?;
            }
            // SAFETY: these calls touch no memory, and change only this thread.
            unsafe {
                libc::setfsgid(wanted.group);
                libc::setfsuid(wanted.user);
            }
        }
        if has_other_ids || wanted.capabilities != self.current.capabilities {
            set_effective(wanted.capabilities & permitted)?;
        }
        if wanted.umask != self.current.umask {
            rustix::process::umask(Mode::from_raw_mode(wanted.umask));
        }
        self.current = wanted;
        Ok(())
    }
}

impl FileIdentity {
    /// Sets the real, effective and saved IDs, in a child of the supervisor that already has the
    /// file system IDs.
    pub fn set_ids(&self) -> Result<()> {
        let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
        thread::set_keep_capabilities(true)?;
        thread::set_thread_res_gid(group, group, group)
            .and(thread::set_thread_res_uid(user, user, user))
    }
}
