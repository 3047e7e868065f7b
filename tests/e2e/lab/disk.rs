//! A small file system on the directory `state`, which a test can fill.

use std::path::PathBuf;

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::{Lab, chown_to_lab_user};

pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn new(lab: &Lab) -> Self {
        let state = lab.path("state");
        std::fs::create_dir(&state).unwrap();
        mount("small", &state, "tmpfs", MountFlags::empty(), c"size=16m,mode=700").unwrap();
        chown_to_lab_user(&state);
        Self(state)
    }

    pub fn fill(&self) {
        let mut filler =
            std::fs::File::options().append(true).create(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        let _ = std::fs::remove_file(self.0.join("filler"));
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        unmount(&self.0, UnmountFlags::DETACH).unwrap();
    }
}
