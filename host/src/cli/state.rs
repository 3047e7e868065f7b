//! Where a state is, and `outbound state`: work on all of it at once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{directories, variables};
use crate::store::backup::{self, Repaired, Tokens};
use crate::store::postgres::URL_VARIABLE;
use crate::store::{self, Loss, State};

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
    /// Write the state to one file, also while the server runs
    Backup {
        /// It must not exist yet
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Replace the state of a stopped server by a backup
    Restore {
        file: PathBuf,
        /// Add no gap to the histories, so that a taint or spending since the backup is forgotten
        #[arg(long)]
        danger_no_gap: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Accept that a file of the state is missing, stale or damaged, so that the server starts again
    Recover {
        #[command(flatten)]
        place: Place,
    },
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
    fn open_local<T>(&self, open: fn(&Path, &Path) -> Result<T>) -> Result<(T, File)> {
        let (directory, key_file) = self.existing_paths()?;
        let opened =
            store::lock(&directory).and_then(|lock| Ok((open(&directory, &key_file)?, lock)));
        opened.with_context(|| unusable(&directory))
    }

    fn existing_paths(&self) -> Result<(PathBuf, PathBuf)> {
        let (directory, key_file) = self.paths()?;
        ensure!(
            directory.join(store::DATABASE_FILE).exists(),
            "there is no state in {}: it has no {}; give its --state-dir, or restore a backup with `outbound state restore`",
            directory.display(),
            store::DATABASE_FILE
        );
        Ok((directory, key_file))
    }

    fn check_is_local(&self) -> Result<()> {
        ensure!(
            self.database_url.is_none() && !self.paths()?.0.join(store::FLEET_FILE).exists(),
            "a fleet's state is in PostgreSQL; use pg_dump and pg_restore"
        );
        Ok(())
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
        let key_file = self.key_file.clone().unwrap_or_else(|| directory.join(store::KEY_FILE));
        Ok((directory, key_file))
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        super::harden_host()?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        match self {
            Self::Backup { file, place } => {
                place.check_is_local()?;
                let (directory, _) = place.existing_paths()?;
                let has_key = backup::backup(&directory, &file)
                    .with_context(|| format!("cannot back up {}", directory.display()))?;
                let key = match has_key {
                    true => "It holds the key, so keep it secret.",
                    false => "It does not hold the key, without which it cannot be restored.",
                };
                super::print(format!("Wrote {}. {key}\n", file.display()).as_bytes())
            }
            Self::Restore { file, danger_no_gap, place } => {
                place.check_is_local()?;
                let named = place.paths()?.0;
                let directory =
                    directories::make_private(&named).with_context(|| unusable(&named))?;
                let _lock = store::lock(&directory).with_context(|| unusable(&named))?;
                let restored =
                    backup::restore(&directory, &file, place.key_file.as_deref(), danger_no_gap);
                report(
                    "Restored the state.",
                    &restored.with_context(|| format!("cannot restore {}", file.display()))?,
                )
            }
            Self::Recover { place } => {
                place.check_is_local()?;
                let (recovered, _lock) = place.open_local(backup::recover)?;
                report(
                    if recovered.loss == Loss::Nothing {
                        "The state is intact."
                    } else {
                        "Recovered the state."
                    },
                    &recovered,
                )
            }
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

fn report(done: &str, Repaired { containers, loss, tokens, replaced }: &Repaired) -> Result<()> {
    let mut text = format!("{done} Containers: {containers}\n");
    if *loss != Loss::Nothing {
        text += "Each one's history now has a gap, so `taint` denies, and so do budgets until the gap has left their window.\n";
    }
    if *loss == Loss::Anything {
        text += "Each one is locked down. Check its policy, and then run `outbound container unlock ID`.\n";
    }
    text += match tokens {
        Tokens::Current => "",
        Tokens::AsInBackup => {
            "Tokens and containers that were removed since the backup are back. Remove them again.\n"
        }
        Tokens::AllRevoked => {
            "Every token is revoked. Make new ones with `outbound token create`.\n"
        }
    };
    if let Some(directory) = replaced {
        text += &format!("The files that were replaced are in {}\n", directory.display());
    }
    super::print(text.as_bytes())
}

fn unusable(directory: &Path) -> String {
    format!("cannot use the state in {}", directory.display())
}
