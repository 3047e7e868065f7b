//! Copies a job's inputs out of its tenant's folder.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use outbound_policy::{Invalid, Place};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::admission::JobPlan;
use super::report::CopiedInput;

/// Copies each input into `scratch`. Returns the copies in the manifest's order.
pub fn copy_all(plan: &JobPlan, scratch: &Path) -> Result<Vec<(PathBuf, CopiedInput)>, Invalid> {
    let mut remaining = u64::from(plan.limits.input_mb.get()) << 20;
    let mut copy_one = |index: usize, source: &str| {
        let (file, target) = (open(plan, source)?, scratch.join(format!("input-{index}")));
        let too_large = || {
            format!(
                "the inputs are larger than {} MiB together (jobs.most.inputMb)",
                plan.limits.input_mb
            )
        };
        if file.metadata().is_ok_and(|found| found.len() > remaining) {
            return Err(too_large());
        }
        // The file may be growing.
        let (size, sha256) = copy(file.take(remaining + 1), &target)
            .map_err(|error| format!("it cannot be copied: {error}"))?;
        remaining = remaining.checked_sub(size).ok_or_else(too_large)?;
        Ok((target, CopiedInput { source: source.to_owned(), size, sha256 }))
    };
    let inputs = plan.manifest.inputs.iter().enumerate();
    inputs
        .map(|(index, input)| {
            copy_one(index, &input.source)
                .map_err(|why| Place::at("inputs").index(index).key("source").invalid(why))
        })
        .collect()
}

/// The kernel confines the path lookup to the folder, even if the folder changes meanwhile.
fn open(plan: &JobPlan, source: &str) -> Result<File, String> {
    let folder = match plan.is_admin {
        true => {
            format!("{}; put it there, or name another folder with --inputs", plan.inputs.display())
        }
        false => "the tenant's input folder".to_owned(),
    };
    let (by_path, confined) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    let found = rustix::fs::open(&plan.inputs, by_path | OFlags::DIRECTORY, Mode::empty())
        .and_then(|folder| openat2(folder, source, by_path, Mode::empty(), confined));
    let found = File::from(found.map_err(|error| match error {
        Errno::NOENT | Errno::NOTDIR => format!("there is no {source:?} in {folder}"),
        Errno::LOOP => {
            format!("{source:?} is or leads through a symbolic link; put the file itself there")
        }
        error => format!("{source:?} cannot be read: {error}"),
    })?);
    if !found.metadata().is_ok_and(|found| found.is_file()) {
        return Err(format!("{source:?} is not a regular file"));
    }
    super::output::reopen(&found).map_err(|error| format!("{source:?} cannot be read: {error}"))
}

/// Returns the size and the SHA-256.
fn copy(mut from: impl Read, target: &Path) -> io::Result<(u64, String)> {
    let (mut to, mut digest, mut size) = (File::create_new(target)?, Context::new(&SHA256), 0);
    to.set_permissions(Permissions::from_mode(0o444))?;
    let mut buffer = vec![0; 1 << 18];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
        digest.update(&buffer[..count]);
        size += count as u64;
    }
    Ok((size, outbound_common::crypto::hex(digest.finish().as_ref())))
}
