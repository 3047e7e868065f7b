//! Validates a job's output. No message quotes the output, because that would release unvalidated
//! data.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::fstatfs;

use super::admission::JobPlan;
use super::job_init::{Exit, ExitReport};
use super::report::{FailureCode, JobFailure, Output};
use super::schema;

/// `file` is whatever was at the output path after every process had exited.
pub fn check(
    plan: &JobPlan,
    ended: &ExitReport,
    file: Option<File>,
) -> Result<Option<Output>, JobFailure> {
    let limits = &plan.limits;
    let (max, found) = (
        u64::from(limits.output_mb.get()) << 20,
        file.as_ref().and_then(|file| file.metadata().ok()),
    );
    let too_large = || {
        FailureCode::OutputTooLarge.with_message(format_args!(
            "the output is larger than {} MiB (limits.output_mb)",
            limits.output_mb
        ))
    };
    match &ended.exit {
        Exit::NotStarted(why) => {
            return Err(FailureCode::NotStarted.with_message(format_args!(
                "the command cannot be started: {}",
                io::Error::from_raw_os_error(*why)
            )));
        }
        Exit::TimedOut => return Err(timed_out(plan)),
        _ if found.as_ref().is_some_and(|found| found.is_file() && found.len() > max) => {
            return Err(too_large());
        }
        Exit::Status(0) => {}
        _ if ended.ran_out_of_memory => {
            return Err(FailureCode::OutOfMemory.with_message(format_args!(
                "the job needed more than {} MiB (limits.memory_mb)",
                limits.memory_mb
            )));
        }
        _ if ended.ran_out_of_processes => {
            return Err(FailureCode::TooManyProcesses.with_message(format_args!(
                "the job needed more than {} processes and threads (limits.processes)",
                limits.processes
            )));
        }
        Exit::Status(status) => {
            return Err(FailureCode::ExitStatus
                .with_message(format_args!("the command ended with the status {status}")));
        }
    }
    let Some(path) = &plan.manifest.output else { return Ok(None) };
    let Some((file, found)) = file.zip(found) else {
        return Err(
            FailureCode::OutputMissing.with_message(format_args!("the job left nothing at {path}"))
        );
    };
    // The server opens the file with its own privileges, so it must be on the job's tmpfs and not a
    // file of the kernel or the machine.
    let is_own = fstatfs(&file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC);
    if !found.is_file() || found.nlink() != 1 || !is_own {
        return Err(FailureCode::OutputNotAFile
            .with_message(format_args!("{path} is a link, a directory or another special file")));
    }
    let mut bytes = Vec::new();
    let read = reopen(&file).and_then(|file| file.take(max + 1).read_to_end(&mut bytes));
    if read.map_err(|error| {
        FailureCode::OutputMissing.with_message(format_args!("{path} cannot be read: {error}"))
    })? as u64
        > max
    {
        return Err(too_large());
    }
    if let Some(schema) = &plan.manifest.output_schema {
        schema::check(schema, Some(&bytes))
            .map_err(|why| FailureCode::OutputInvalid.with_message(why))?;
    }
    Ok(Some(Output::of(bytes)))
}

pub fn timed_out(plan: &JobPlan) -> JobFailure {
    FailureCode::Timeout.with_message(format_args!(
        "the job was stopped after {} s (limits.seconds)",
        plan.limits.seconds
    ))
}

/// Reopens an `O_PATH` descriptor for reading. `O_PATH` avoids opening a device or a pipe.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
