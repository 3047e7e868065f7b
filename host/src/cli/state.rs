//! `outbound state`: work on the state of a host that is stopped.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::directories;
use crate::store;

/// Where a state is.
#[derive(clap::Args)]
pub struct Place {
    /// Where the state and the control socket are [default: ~/.local/state/outbound]
    #[arg(long, value_name = "DIR", env = "OUTBOUND_STATE_DIR")]
    state_dir: Option<PathBuf>,

    /// The key of the state, unless OUTBOUND_KEY has it; made if the state is new [default: DIR/key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Seal the state with another key
    RotateKey {
        /// It is made unless it is there
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::RotateKey { new_key_file, place } = self;
        let directory = directories::state_or_default(place.state_dir.as_deref())?;
        let key_file = place.key_file.unwrap_or_else(|| directory.join("key"));
        ensure!(
            directory.join(store::DATABASE_FILE).exists(),
            "there is no state in {}; give its --state-dir",
            directory.display()
        );
        let state = store::open(&directory, &key_file);
        state
            .with_context(|| format!("cannot use the state in {}", directory.display()))?
            .rotate_key(&new_key_file)
    }
}
