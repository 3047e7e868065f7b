//! Checks what a job has left. No message quotes any of it, as that would release it unchecked.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::fstatfs;

use super::report::{Cause, Failure, Output};
use super::schema;
use super::terms::Plan;
use super::warden::{Ended, Exit};

/// `file` is what was at the output's path once every process had ended.
pub fn check(plan: &Plan, ended: &Ended, file: Option<File>) -> Result<Option<Output>, Failure> {
    let limits = &plan.limits;
    let (most, found) = (
        u64::from(limits.output_mb.get()) << 20,
        file.as_ref().and_then(|file| file.metadata().ok()),
    );
    let too_large = || {
        Cause::OutputTooLarge.because(format_args!(
            "the output is larger than {} MiB (limits.output_mb)",
            limits.output_mb
        ))
    };
    match &ended.exit {
        Exit::NotStarted(why) => {
            return Err(Cause::NotStarted.because(format_args!(
                "the command cannot be started: {}",
                io::Error::from_raw_os_error(*why)
            )));
        }
        Exit::TimedOut => return Err(timed_out(plan)),
        _ if found.as_ref().is_some_and(|found| found.is_file() && found.len() > most) => {
            return Err(too_large());
        }
        Exit::Status(0) => {}
        _ if ended.ran_out_of_memory => {
            return Err(Cause::OutOfMemory.because(format_args!(
                "the job needed more than {} MiB (limits.memory_mb)",
                limits.memory_mb
            )));
        }
        _ if ended.ran_out_of_processes => {
            return Err(Cause::TooManyProcesses.because(format_args!(
                "the job needed more than {} processes and threads (limits.processes)",
                limits.processes
            )));
        }
        Exit::Status(status) => {
            return Err(Cause::ExitStatus
                .because(format_args!("the command ended with the status {status}")));
        }
    }
    let Some(path) = &plan.manifest.output else { return Ok(None) };
    let Some((file, found)) = file.zip(found) else {
        return Err(Cause::OutputMissing.because(format_args!("the job left nothing at {path}")));
    };
    // It is about to be opened with the host's rights, so it must be nothing of the kernel's or the machine's.
    let is_own = fstatfs(&file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC);
    if !found.is_file() || found.nlink() != 1 || !is_own {
        return Err(Cause::OutputNotAFile
            .because(format_args!("{path} is a link, a directory or another special file")));
    }
    let mut bytes = Vec::new();
    let read = reopen(&file).and_then(|file| file.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|error| {
        Cause::OutputMissing.because(format_args!("{path} cannot be read: {error}"))
    })? as u64
        > most
    {
        return Err(too_large());
    }
    if let Some(schema) = &plan.manifest.output_schema {
        schema::check(schema, Some(&bytes)).map_err(|why| Cause::OutputInvalid.because(why))?;
    }
    Ok(Some(Output::of(bytes)))
}

pub fn timed_out(plan: &Plan) -> Failure {
    Cause::Timeout.because(format_args!(
        "the job was stopped after {} s (limits.seconds)",
        plan.limits.seconds
    ))
}

/// For reading. It was opened only by its path, so that no device or pipe was touched.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
