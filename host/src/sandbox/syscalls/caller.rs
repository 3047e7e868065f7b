//! The thread that made a call: its memory, its directories and its credentials.

use std::cell::OnceCell;
use std::io::{IoSliceMut, Read};
use std::os::fd::OwnedFd;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Paths;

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
    status: OnceCell<Status>,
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
    match process_vm_readv(nix::unistd::Pid::from_raw(thread), &mut [IoSliceMut::new(buffer)], &[remote]) {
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

impl Caller {
    pub fn new(thread: i32, paths: &Paths) -> Result<Self> {
        Ok(Self { directory: paths.directory_of(thread)?, thread, status: OnceCell::new() })
    }

    /// A handle on what one of its links in `/proc` leads to.
    pub fn follow(&self, link: &str) -> Result<OwnedFd> {
        rustix::fs::open(
            format!("{}/{link}", self.directory),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }

    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        match number {
            libc::AT_FDCWD => self.follow("cwd"),
            _ => match self.follow(&format!("fd/{number}")) {
                Err(Errno::NOENT) => Err(Errno::BADF),
                // The directory of a process that is not dumpable belongs to root.
                Err(Errno::ACCESS) => {
                    pidfd_getfd(self.process()?, number, PidfdGetfdFlags::empty())
                }
                handle => handle,
            },
        }
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        read_all(&format!("{}/{file}", self.directory))
    }

    pub fn status(&self) -> Result<&Status> {
        if let Some(status) = self.status.get() {
            return Ok(status);
        }
        let status = Status::read(&self.directory)?;
        Ok(self.status.get_or_init(|| status))
    }

    fn process(&self) -> Result<OwnedFd> {
        let Status { process_ids, thread_ids, .. } = self.status()?;
        let level = thread_ids.iter().position(|id| *id == self.thread);
        let id = level.and_then(|level| Pid::from_raw(process_ids[level]));
        pidfd_open(id.ok_or(Errno::SRCH)?, PidfdFlags::empty())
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

    /// Takes on the caller's. Only root's command can have other IDs, so for anyone else's a read needs no look.
    pub fn assume(&mut self, caller: &Caller, only_reads: bool) -> Result<()> {
        let mut wanted = match only_reads && self.own.user != 0 {
            true => Identity { capabilities: CapabilitySet::empty(), ..self.current.clone() },
            false => caller.status()?.identity.clone(),
        };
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
