//! The command's seccomp filters: the calls that are denied, and the calls that init performs for
//! it.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

type Rules = Vec<(i64, Vec<SeccompRule>)>;

pub const EXECUTE: [i64; 2] = [libc::SYS_execve, libc::SYS_execveat];
/// Init only observes these calls, to clear its cache of callers.
pub const CHANGE_CREDENTIALS: [i64; 12] = [
    libc::SYS_capset,
    libc::SYS_setfsgid,
    libc::SYS_setfsuid,
    libc::SYS_setgid,
    libc::SYS_setgroups,
    libc::SYS_setns,
    libc::SYS_setregid,
    libc::SYS_setresgid,
    libc::SYS_setresuid,
    libc::SYS_setreuid,
    libc::SYS_setuid,
    libc::SYS_unshare,
];

/// Blocks the escapes that no namespace prevents: vsock, which reaches a hypervisor; io_uring,
/// which can open a vsock without passing this filter; the user's kernel keyring; and injecting
/// input into the terminal, which the user's shell would run afterwards.
pub fn deny_escapes() -> Result<()> {
    let equal = |argument, value| when(argument, SeccompCmpOp::Eq, value);
    let mut rules = vec![
        (libc::SYS_socket, vec![equal(0, libc::AF_VSOCK as u64)?]),
        (libc::SYS_ioctl, vec![equal(1, libc::TIOCSTI as _)?, equal(1, libc::TIOCLINUX as _)?]),
    ];
    rules.extend(always(&[
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_open_by_handle_at,
    ]));
    // The x32 ABI reports the same architecture, and sets this bit in its system call numbers.
    let refuse_x32 = [
        sock_filter {
            code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
            jt: 0,
            jf: 0,
            k: 0,
        },
        sock_filter { code: (libc::BPF_JMP | libc::BPF_JSET) as u16, jt: 0, jf: 1, k: 0x4000_0000 },
        sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: failure(libc::ENOSYS).into() },
    ];
    Ok(seccompiler::apply_filter(&[&refuse_x32, &*compile(rules, failure(libc::EPERM))?].concat())?)
}

/// Sends the file operations of the calling thread and its future children to the reader of the
/// returned descriptor.
pub fn intercept_files(includes_reads: bool) -> Result<OwnedFd> {
    let has = |argument, mask: i32, value: i32| {
        when(
            argument,
            SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()),
            value.cast_unsigned().into(),
        )
    };
    let opens = |flags| {
        let rules = open_patterns(includes_reads).map(|(mask, value)| has(flags, mask, value));
        rules.collect::<Result<Vec<_>>>()
    };
    // A new mount with options may be overlayfs, through which the kernel would write unchecked.
    let changes = libc::MS_BIND | libc::MS_MOVE | libc::MS_REMOUNT;
    let mount = SeccompRule::new(vec![
        SeccompCondition::new(3, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(changes), 0)?,
        SeccompCondition::new(4, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?,
    ])?;
    let mut rules = vec![(libc::SYS_openat, opens(2)?), (libc::SYS_mount, vec![mount])];
    rules.extend(always(&[
        libc::SYS_linkat,
        libc::SYS_mkdirat,
        libc::SYS_mknodat,
        libc::SYS_openat2,
        libc::SYS_renameat,
        libc::SYS_renameat2,
        libc::SYS_symlinkat,
        libc::SYS_truncate,
        libc::SYS_unlinkat,
    ]));
    rules.extend(always(&[&EXECUTE[..], &CHANGE_CREDENTIALS, &[libc::SYS_umask]].concat()));
    #[cfg(target_arch = "x86_64")]
    {
        use libc::{
            SYS_creat, SYS_link, SYS_mkdir, SYS_mknod, SYS_rename, SYS_rmdir, SYS_symlink,
            SYS_unlink,
        };
        rules.push((libc::SYS_open, opens(1)?));
        rules.extend(always(&[
            SYS_creat,
            SYS_link,
            SYS_mkdir,
            SYS_mknod,
            SYS_rename,
            SYS_rmdir,
            SYS_symlink,
            SYS_unlink,
        ]));
    }
    // `seccompiler` has no action for user notification, so compile with `Trace` and patch it.
    let mut program = compile(rules, SeccompAction::Trace(0))?;
    for step in program.iter_mut().filter(|step| step.k == libc::SECCOMP_RET_TRACE) {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let listener = install_with_listener(&mut program)?;

    // These calls fail as on a kernel that lacks them, and programs fall back. `fsopen` could
    // create an overlayfs mount. Landlock's rules would not apply to the calls that init performs
    // for the caller. `io_setup` and `process_vm_writev` could change the flags of an `openat2`
    // after they have been checked.
    let absent = always(&[
        libc::SYS_fsopen,
        libc::SYS_landlock_create_ruleset,
        libc::SYS_io_setup,
        libc::SYS_process_vm_writev,
    ]);
    seccompiler::apply_filter(&compile(absent, failure(libc::ENOSYS))?)?;
    Ok(listener)
}

pub fn is_intercepted_open(flags: i32, includes_reads: bool) -> bool {
    open_patterns(includes_reads).any(|(mask, value)| flags & mask == value)
}

/// The `(mask, value)` pairs of open flags to intercept. Opens with `O_PATH` or `O_DIRECTORY`
/// cannot read a file's content, so they do not count as reads.
fn open_patterns(includes_reads: bool) -> impl Iterator<Item = (i32, i32)> {
    let writes = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC]
        .map(|flag| (flag | libc::O_PATH, flag));
    writes.into_iter().chain(includes_reads.then_some((libc::O_PATH | libc::O_DIRECTORY, 0)))
}

fn install_with_listener(program: &mut BpfProgram) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel copies the program, and returns a new descriptor.
        match unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        } {
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // This flag stops signals from interrupting a call that init has begun. It needs Linux 5.19.
    install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
}

fn always(calls: &[i64]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn when(argument: u8, comparison: SeccompCmpOp, value: u64) -> Result<SeccompRule> {
    Ok(SeccompRule::new(vec![SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        comparison,
        value,
    )?])?)
}

fn failure(error: i32) -> SeccompAction {
    SeccompAction::Errno(error.cast_unsigned())
}

fn compile(rules: Rules, action: SeccompAction) -> Result<BpfProgram> {
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules.into_iter().collect(), SeccompAction::Allow, action, architecture)?
        .try_into()?)
}
