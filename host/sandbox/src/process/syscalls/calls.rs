//! Copies the arguments of an intercepted call, and performs the call.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use outbound_policy::FileAccess;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::caller::{Caller, read_string};
use super::listener::Reply;
use super::paths::kind_of;
use super::resolve::{PathArgument, Resolved, Resolver};
use super::{PendingCall, Supervisor, child, openat2, special};
use crate::files::{Enforcer, NotPerformed, Operation};

pub enum Call {
    Open(PathArgument, OFlags, Mode),
    /// Holds the address of the call's flags.
    Openat2(usize),
    Truncate(PathArgument, i64),
    MakeDirectory(PathArgument, Mode),
    MakeNode(PathArgument, u32, u64),
    Symlink(Vec<u8>, PathArgument),
    Link(PathArgument, PathArgument, AtFlags),
    Rename(PathArgument, PathArgument, RenameFlags),
    Remove(PathArgument, AtFlags),
    Execute(PathArgument),
    Mount {
        target: PathArgument,
        flags: u64,
        source: Option<CString>,
        kind: Option<CString>,
        options: CString,
    },
    Nothing,
}

impl Call {
    pub fn decode(thread: i32, data: &libc::seccomp_data) -> Result<Self> {
        let number = |at: usize| data.args[at] as u32;
        let text = |at: usize| read_string(thread, data.args[at] as usize);
        let named = |directory, at, may_be_empty: bool| match text(at)? {
            path if path.is_empty() && !may_be_empty => Err(Errno::NOENT),
            path => Ok(PathArgument { directory, path }),
        };
        let plain = |at| named(libc::AT_FDCWD, at, false);
        let relative = |at| named(number(at).cast_signed(), at + 1, false);
        let (mode, open) =
            (|at| Mode::from_raw_mode(number(at)), |at| OFlags::from_bits_retain(number(at)));
        let at_flags = |at| AtFlags::from_bits_retain(number(at));
        let or_descriptor =
            |flags: AtFlags| named(number(0).cast_signed(), 1, flags.contains(AtFlags::EMPTY_PATH));
        let c_string = |at| CString::new(text(at)?).map_err(|_| Errno::INVAL);
        let optional = |at: usize| (data.args[at] != 0).then(|| c_string(at)).transpose();
        Ok(match i64::from(data.nr) {
            libc::SYS_openat => Self::Open(relative(0)?, open(2), mode(3)),
            libc::SYS_openat2 => Self::Openat2(data.args[2] as usize),
            libc::SYS_truncate => Self::Truncate(plain(0)?, data.args[1].cast_signed()),
            libc::SYS_mkdirat => Self::MakeDirectory(relative(0)?, mode(2)),
            libc::SYS_mknodat => Self::MakeNode(relative(0)?, number(2), number(3).into()),
            libc::SYS_symlinkat => Self::Symlink(text(0)?, relative(1)?),
            libc::SYS_linkat => Self::Link(or_descriptor(at_flags(4))?, relative(2)?, at_flags(4)),
            libc::SYS_renameat => Self::Rename(relative(0)?, relative(2)?, RenameFlags::empty()),
            libc::SYS_renameat2 => {
                Self::Rename(relative(0)?, relative(2)?, RenameFlags::from_bits_retain(number(4)))
            }
            libc::SYS_unlinkat => Self::Remove(relative(0)?, at_flags(2)),
            libc::SYS_execve => Self::Execute(plain(0)?),
            libc::SYS_execveat => Self::Execute(or_descriptor(at_flags(4))?),
            libc::SYS_mount => Self::Mount {
                target: plain(1)?,
                flags: data.args[3],
                source: optional(0)?,
                kind: optional(2)?,
                options: c_string(4)?,
            },
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => Self::Open(plain(0)?, open(1), mode(2)),
                libc::SYS_creat => {
                    Self::Open(plain(0)?, OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode(1))
                }
                libc::SYS_mkdir => Self::MakeDirectory(plain(0)?, mode(1)),
                libc::SYS_mknod => Self::MakeNode(plain(0)?, number(1), number(2).into()),
                libc::SYS_symlink => Self::Symlink(text(0)?, plain(1)?),
                libc::SYS_link => Self::Link(plain(0)?, plain(1)?, AtFlags::empty()),
                libc::SYS_rename => Self::Rename(plain(0)?, plain(1)?, RenameFlags::empty()),
                libc::SYS_unlink => Self::Remove(plain(0)?, AtFlags::empty()),
                libc::SYS_rmdir => Self::Remove(plain(0)?, AtFlags::REMOVEDIR),
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }
}

impl Supervisor {
    pub(super) fn perform(
        &mut self,
        pending: &mut PendingCall,
        caller: &Caller,
    ) -> std::result::Result<Reply, NotPerformed> {
        self.credentials.assume(caller)?;
        let resolver = Resolver { caller, paths: &self.paths };
        let is_nested = || {
            let namespace = |directory: &str| {
                rustix::fs::stat(format!("{directory}/ns/mnt")).map(|found| found.st_ino)
            };
            namespace(&caller.directory) != namespace("/proc/thread-self")
        };
        let enforce = |enforcer: &mut Enforcer, operation: &Operation| {
            enforcer.perform(operation, &pending.allowed, is_nested)
        };
        let operation = match &pending.call {
            &Call::Open(ref named, flags, mode) => {
                let is_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
                let reply = |file: Option<OwnedFd>| {
                    Ok(Reply::File(file.ok_or(Errno::IO)?, flags.contains(OFlags::CLOEXEC)))
                };
                if let Some(read) = &pending.read {
                    return reply(enforce(&mut self.enforcer, read)?);
                }
                let operation = match resolver
                    .find(named, !is_new && !flags.contains(OFlags::NOFOLLOW))?
                {
                    Resolved::Missing(directory, name) if flags.contains(OFlags::CREATE) => {
                        Operation::Create(resolver.entry_in(directory, &name, None)?, flags, mode)
                    }
                    Resolved::Missing(..) => return Err(Errno::NOENT.into()),
                    Resolved::File(..) if is_new => return Err(Errno::EXIST.into()),
                    // An `O_TMPFILE` file can get a name only through `linkat`, which is checked.
                    Resolved::File(directory, _) if flags.contains(OFlags::TMPFILE) => {
                        return reply(Some(rustix::fs::openat(
                            directory,
                            c".",
                            flags | OFlags::CLOEXEC,
                            mode,
                        )?));
                    }
                    Resolved::File(handle, status) => {
                        resolver.paths.check_inherited(&status, flags)?;
                        if kind_of(&status) == FileType::Fifo {
                            self.enforcer.check_fifo_watches(
                                &self.paths.locate(&handle, &status, caller)?,
                                flags,
                                &pending.allowed,
                            )?;
                        }
                        let special = special::Open {
                            listener: &self.listener,
                            id: pending.id,
                            resolver: &resolver,
                            flags,
                        };
                        match special.open(&handle, &status)? {
                            Some(reply) => return Ok(reply),
                            None => Operation::Open(resolver.existing(handle, &status)?, flags),
                        }
                    }
                };
                let opened = enforce(&mut self.enforcer, &operation);
                if !flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC) {
                    pending.read = Some(operation);
                }
                return match opened {
                    // The file was just created from outside, so resolve the path again.
                    Err(NotPerformed::Error(Errno::EXIST)) if !is_new => {
                        self.perform(pending, caller)
                    }
                    opened => reply(opened?),
                };
            }
            Call::Openat2(flags) => {
                let is_harmless =
                    openat2::is_harmless(caller, *flags, self.enforcer.rules.checks_reads());
                return if is_harmless { Ok(Reply::Continue) } else { Err(Errno::NOSYS.into()) };
            }
            Call::Truncate(named, length) => {
                let (handle, status) = resolver.file(named, true)?;
                resolver.paths.check_inherited(&status, OFlags::WRONLY)?;
                let (file, length) = (resolver.existing(handle, &status)?, u64::try_from(*length));
                match file.kind {
                    FileType::RegularFile => {}
                    FileType::Directory => return Err(Errno::ISDIR.into()),
                    _ => return Err(Errno::INVAL.into()),
                }
                let file = enforce(&mut self.enforcer, &Operation::Open(file, OFlags::WRONLY))?
                    .ok_or(Errno::IO)?;
                rustix::fs::ftruncate(file, length.map_err(|_| Errno::INVAL)?)?;
                return Ok(Reply::Done);
            }
            Call::Execute(named) => {
                // The kernel opens the file itself, so a watched file is mounted `noexec` until the
                // guards allow a read.
                let found = resolver
                    .file(named, true)
                    .and_then(|(handle, status)| resolver.existing(handle, &status));
                let watches = &self.enforcer.rules.watches;
                let action = found.ok().and_then(|file| {
                    watches.required_action(FileAccess::Read, &file.path, &pending.allowed)
                });
                return action.map_or(Ok(Reply::Continue), |action| Err(NotPerformed::Ask(action)));
            }
            Call::Mount { kind, .. } if kind.as_deref() == Some(c"overlay") => {
                return Err(Errno::NODEV.into());
            }
            Call::Mount { target, flags, source, kind, options } => {
                let (target, _) = resolver.file(target, true)?;
                child::run(caller, true, || {
                    mount(&target, *flags, [source.as_ref(), kind.as_ref(), Some(options)])
                })?;
                return Ok(Reply::Done);
            }
            Call::Nothing => return Ok(Reply::Done),
            Call::MakeDirectory(named, mode) => {
                Operation::MakeDirectory(resolver.entry(named, false)?, *mode)
            }
            Call::MakeNode(named, mode, device) => {
                let kind = if mode & libc::S_IFMT == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(*mode)
                };
                Operation::MakeNode(
                    resolver.entry(named, false)?,
                    kind,
                    Mode::from_raw_mode(*mode),
                    *device,
                )
            }
            Call::Symlink(target, named) => {
                Operation::Symlink(OsStr::from_bytes(target).into(), resolver.entry(named, false)?)
            }
            Call::Link(from, to, flags) => {
                let (handle, status) =
                    resolver.file(from, flags.contains(AtFlags::SYMLINK_FOLLOW))?;
                Operation::Link(resolver.existing(handle, &status)?, resolver.entry(to, false)?)
            }
            Call::Rename(_, _, flags) if flags.contains(RenameFlags::WHITEOUT) => {
                return Err(Errno::INVAL.into());
            }
            Call::Rename(from, to, flags) => {
                Operation::Rename(resolver.entry(from, true)?, resolver.entry(to, true)?, *flags)
            }
            Call::Remove(named, flags) => Operation::Remove(resolver.entry(named, true)?, *flags),
        };
        enforce(&mut self.enforcer, &operation).map(|_| Reply::Done)
    }
}

fn mount(target: &OwnedFd, flags: u64, strings: [Option<&CString>; 3]) -> Result<Option<OwnedFd>> {
    let [source, kind, options] =
        strings.map(|string| string.map_or(std::ptr::null(), |string| string.as_ptr()));
    rustix::process::fchdir(target)?;
    // SAFETY: each pointer is null, which `rustix` cannot pass, or points to a string that outlives the call.
    match unsafe { libc::mount(source, c".".as_ptr(), kind, flags, options.cast()) } {
        0 => Ok(None),
        _ => Err(super::last_errno()),
    }
}
