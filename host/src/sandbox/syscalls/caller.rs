//! The thread that made a call: its memory, its directories and its credentials.

use std::collections::HashMap;
use std::io::{IoSliceMut, Read};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Paths;

pub const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());
/// Each takes two descriptors.
const MAX_KNOWN: usize = 64;
/// The smallest page, and the longest path.
const PAGE: usize = 4096;
/// Those that a file operation can depend on.
const OVER_FILES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID);

pub struct Caller {
    /// Its directory in `/proc`.
    pub directory: String,
    pub thread: i32,
    pub status: Status,
    handle: OwnedFd,
    /// Before Linux 6.9, only a process's first thread has one.
    pidfd: Option<OwnedFd>,
}

/// Those of the last moments, as reading a thread's status costs more than most calls.
#[derive(Default)]
pub struct Callers {
    known: HashMap<i32, Rc<Caller>>,
    /// The umasks that threads are about to set, which their siblings share.
    changing: HashMap<i32, u32>,
}

#[derive(Clone)]
pub struct Status {
    pub identity: Identity,
    /// Its process's ID and its own, in each PID namespace from that of `/proc` inward.
    pub process_ids: Vec<i32>,
    pub thread_ids: Vec<i32>,
    pub has_signal: bool,
}

/// What the kernel checks a file operation against, and gives a new file.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub user: u32,
    group: u32,
    groups: Vec<Gid>,
    /// In its own user namespace.
    pub capabilities: CapabilitySet,
    umask: u32,
}

/// The supervisor thread's.
pub struct Credentials {
    own: Identity,
    current: Identity,
}

pub fn read_memory(thread: i32, address: usize, buffer: &mut [u8]) -> Result<()> {
    let remote = RemoteIoVec { base: address, len: buffer.len() };
    match process_vm_readv(
        nix::unistd::Pid::from_raw(thread),
        &mut [IoSliceMut::new(buffer)],
        &[remote],
    ) {
        Ok(length) if length == remote.len => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(error) => Err(Errno::from_raw_os_error(error as i32)),
    }
}

/// The string at `address` in a thread's memory.
pub fn read_string(thread: i32, mut address: usize) -> Result<Vec<u8>> {
    let mut string = Vec::new();
    while string.len() < PAGE {
        // Most paths are short, and the next page may not be mapped.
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
    pub fn get(&mut self, thread: i32, paths: &Paths) -> Result<Rc<Caller>> {
        if let Some(caller) = self.known.get(&thread) {
            return Ok(caller.clone());
        }
        self.changing.retain(|thread, umask| {
            paths
                .directory_of(*thread)
                .and_then(|directory| Status::read(&directory))
                .is_ok_and(|status| status.identity.umask != *umask)
        });
        let caller = Rc::new(Caller::new(thread, paths)?);
        if self.known.len() == MAX_KNOWN {
            self.forget();
        }
        self.known.extend(self.changing.is_empty().then(|| (thread, caller.clone())));
        Ok(caller)
    }

    /// Call it before credentials change, and often enough that no thread's ID comes round again.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn expect_umask(&mut self, thread: i32, umask: u32) {
        self.changing.insert(thread, umask & 0o777);
        self.forget();
    }
}

impl Caller {
    fn new(thread: i32, paths: &Paths) -> Result<Self> {
        let (directory, id) =
            (paths.directory_of(thread)?, Pid::from_raw(thread).ok_or(Errno::SRCH)?);
        Ok(Self {
            status: Status::read(&directory)?,
            handle: rustix::fs::open(&directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            pidfd: pidfd_open(id, PIDFD_THREAD)
                .or_else(|_| pidfd_open(id, PidfdFlags::empty()))
                .ok(),
            directory,
            thread,
        })
    }

    /// A handle on what one of its links in `/proc` leads to.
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

impl Status {
    pub fn read(directory: &str) -> Result<Self> {
        let text = read_all(&format!("{directory}/status"))?;
        // The first line has the name, which may not be UTF-8.
        let rest = &text[memchr::memchr(b'\n', &text).unwrap_or_default()..];
        str::from_utf8(rest).ok().and_then(Self::parse).ok_or(Errno::SRCH)
    }

    fn parse(mut text: &str) -> Option<Self> {
        // In the order of the file.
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
            identity: Identity { user, group, groups, capabilities, umask },
            process_ids,
            thread_ids,
            has_signal,
        })
    }
}

/// A file of `/proc`, which has no length to ask for.
fn read_all(path: &str) -> Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::with_capacity(PAGE);
    std::fs::File::from(file).take(u64::MAX).read_to_end(&mut text).map_err(|_| Errno::SRCH)?;
    Ok(text)
}

impl Credentials {
    pub fn own() -> Result<Self> {
        let own = Status::read("/proc/thread-self")?.identity;
        Ok(Self { current: own.clone(), own })
    }

    pub fn assume(&mut self, caller: &Caller) -> Result<()> {
        let mut wanted = caller.status.identity.clone();
        // Those of another user come from a nested namespace, and do not reach as far as they would here.
        let kept = if wanted.user == self.own.user { OVER_FILES } else { CapabilitySet::empty() };
        wanted.capabilities = wanted.capabilities & kept | CapabilitySet::SYS_PTRACE;
        self.set(wanted)
    }

    pub fn restore(&mut self) -> Result<()> {
        self.set(self.own.clone())
    }

    fn set(&mut self, wanted: Identity) -> Result<()> {
        let permitted = self.own.capabilities;
        let set_effective = |effective| {
            thread::set_capabilities(
                None,
                CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() },
            )
        };
        let ids = |identity: &Identity| (identity.user, identity.group, identity.groups.clone());
        let has_other_ids = ids(&wanted) != ids(&self.current) && self.own.user == 0;
        if has_other_ids {
            set_effective(permitted)?;
            if wanted.groups != self.current.groups {
                thread::set_thread_groups(&wanted.groups)?;
            }
            nix::unistd::setfsgid(wanted.group.into());
            nix::unistd::setfsuid(wanted.user.into());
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

impl Identity {
    /// For a child of the supervisor, which already has the IDs for files, to take on the others too.
    pub fn set_ids(&self) -> Result<()> {
        let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
        thread::set_keep_capabilities(true)?;
        thread::set_thread_res_gid(group, group, group)
            .and(thread::set_thread_res_uid(user, user, user))
    }
}
