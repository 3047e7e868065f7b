//! Where a state is, and `outbound state`: work on one that no host is using.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{directories, variables};
use crate::store::postgres::URL_VARIABLE;
use crate::store::{self, State};

pub const LEASE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Place {
    /// Where the state and the control socket are [default: ~/.local/state/outbound]
    #[arg(long, value_name = "DIR", env = variables::unless_empty(variables::STATE_DIR))]
    state_dir: Option<PathBuf>,

    /// The key of the state, unless OUTBOUND_KEY has it; made if a state in DIR is new [default: DIR/key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// The PostgreSQL that a fleet of hosts shares, as postgres://USER@HOST/NAME
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    database_url: Option<String>,
}

pub struct Opened {
    /// The directory as it was reached, links and all.
    pub named: PathBuf,
    pub directory: PathBuf,
    pub key_file: PathBuf,
    pub state: State,
    pub lock: File,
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
    /// Move the state of a directory, whole, into an empty PostgreSQL database
    #[command(mut_arg("database_url", |arg| arg.required(true)))]
    Move {
        #[command(flatten)]
        place: Place,
    },
}

impl Place {
    pub fn of_directory(directory: &Path, key_file: Option<PathBuf>) -> Self {
        Self { state_dir: Some(directory.to_owned()), key_file, database_url: None }
    }

    /// Makes the state, unless it is there.
    pub fn open_for_host(&self, lease: Duration) -> Result<Opened> {
        let (named, key_file) = self.paths()?;
        let directory = directories::make_private(&named).with_context(|| unusable(&named))?;
        // For the sockets and the database, whatever the directory's own mode.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        let (lock, mark) = (
            store::lock(&directory).with_context(|| unusable(&named))?,
            directory.join(store::FLEET_FILE),
        );
        let state = match &self.database_url {
            Some(url) => {
                ensure!(
                    !store::is_live(&directory).with_context(|| unusable(&named))?,
                    "{} has a state of its own; move it with `outbound state move`, or choose another --state-dir",
                    named.display()
                );
                let state = store::open_shared(url, &key_file, lease)?;
                fs::write(mark, "").with_context(|| unusable(&named))?;
                state
            }
            None => {
                ensure!(
                    !mark.exists(),
                    "{} belongs to a host of a fleet; start that with --database-url, or choose another --state-dir",
                    named.display()
                );
                store::open(&directory, &key_file).with_context(|| unusable(&named))?
            }
        };
        Ok(Opened { named, directory, key_file, state, lock })
    }

    /// The one in the directory, which must be there.
    fn open_local(&self, open: fn(&Path, &Path) -> Result<State>) -> Result<(State, File)> {
        let (directory, key_file) = self.paths()?;
        ensure!(
            directory.join(store::DATABASE_FILE).exists(),
            "there is no state in {}; give its --state-dir",
            directory.display()
        );
        let opened =
            store::lock(&directory).and_then(|lock| Ok((open(&directory, &key_file)?, lock)));
        opened.with_context(|| unusable(&directory))
    }

    fn open_shared(&self) -> Result<State> {
        store::open_shared(
            self.database_url.as_deref().unwrap_or_default(),
            &self.paths()?.1,
            LEASE,
        )
    }

    /// The directory, and the key's file.
    fn paths(&self) -> Result<(PathBuf, PathBuf)> {
        let directory = directories::state_or_default(self.state_dir.as_deref())?;
        let key_file = self.key_file.clone().unwrap_or_else(|| directory.join("key"));
        Ok((directory, key_file))
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        super::harden_host()?;
        match self {
            Self::RotateKey { new_key_file, place } => {
                match place.database_url {
                    Some(_) => place.open_shared()?.rotate_key(&new_key_file),
                    None => place
                        .open_local(store::open)
                        .and_then(|(state, _lock)| state.rotate_key(&new_key_file)),
                }?;
                let file = new_key_file.display();
                let told = format!("The state now opens only with the key in {file}.\n");
                super::print(told.as_bytes())
            }
            Self::Move { place } => {
                let (state, _lock) = place.open_local(store::open_to_move)?;
                let count = state.move_to(&place.open_shared()?, &place.paths()?.0)?;
                super::print(format!("Moved the state. Containers: {count}\nStart each host with --database-url and the same key.\n").as_bytes())
            }
        }
    }
}

fn unusable(directory: &Path) -> String {
    format!("cannot use the state in {}", directory.display())
}
