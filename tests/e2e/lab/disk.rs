//! A small file system for the directory `state`, to fill.

use std::path::PathBuf;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::{Lab, hand_over};

pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn new(lab: &Lab) -> Self {
        let state = lab.path("state");
        std::fs::create_dir(&state).unwrap();
        mount(Some("small"), &state, Some("tmpfs"), MsFlags::empty(), Some("size=16m,mode=700"))
            .unwrap();
        hand_over(&state);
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
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}
