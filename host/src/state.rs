//! Locates and opens a server's state, and implements `outbound state`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbound_control::maintenance::{audit, check_and_audit, move_state};
use outbound_store as store;
use outbound_store::backup::{RepairReport, TokenStatus};
use outbound_store::postgres::URL_VARIABLE;
use outbound_store::{Loss, State, backup};

use super::{directories, variables};

pub const LEASE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct StateLocation {
    /// The directory for the server's state and control socket [default: ~/.local/state/outbound]
    #[arg(long, value_name = "DIR", env = variables::unless_empty(variables::STATE_DIR))]
    state_dir: Option<PathBuf>,

    /// The file with the state's encryption key, unless OUTBOUND_KEY is set. It is created with a
    /// new local state [default: DIR/key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// The PostgreSQL database that a fleet of servers shares, as postgres://USER@HOST/NAME
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    database_url: Option<String>,
}

pub struct OpenedState {
    /// The directory with symlinks unresolved.
    pub named: PathBuf,
    pub directory: PathBuf,
    pub key_file: PathBuf,
    pub state: State,
    pub lock: File,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up the state to one file. The server can keep running
    Backup {
        /// The backup file to create, which must not exist yet
        file: PathBuf,
        #[command(flatten)]
        location: StateLocation,
    },
    /// Replace the state of a stopped server with a backup
    Restore {
        /// The backup file to restore
        file: PathBuf,
        /// Do not record a gap in the containers' histories. Any taint or spending since the backup
        /// is then forgotten
        #[arg(long)]
        danger_no_gap: bool,
        #[command(flatten)]
        location: StateLocation,
    },
    /// Accept the loss of a missing, stale or corrupt state file, so that the server can start
    /// again
    Recover {
        #[command(flatten)]
        location: StateLocation,
    },
    /// Encrypt the state with a new key
    RotateKey {
        /// The file with the new key, which is generated if the file does not exist
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
        #[command(flatten)]
        location: StateLocation,
    },
    /// Move all the state from a state directory into an empty PostgreSQL database
    #[command(mut_arg("database_url", |arg| arg.required(true)))]
    Move {
        #[command(flatten)]
        location: StateLocation,
    },
}

impl StateLocation {
    pub fn of_directory(directory: &Path, key_file: Option<PathBuf>) -> Self {
        Self { state_dir: Some(directory.to_owned()), key_file, database_url: None }
    }

    /// Opens the state, creating it if needed.
    pub async fn open_for_server(&self, lease: Duration) -> Result<OpenedState> {
        let (named, key_file) = self.paths()?;
        let directory = directories::make_private(&named).with_context(|| unusable(&named))?;
        // Keeps the sockets and the database private, whatever the directory's mode.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        let (lock, fleet_marker) = (
            store::lock(&directory).with_context(|| unusable(&named))?,
            directory.join(outbound_common::paths::FLEET_FILE),
        );
        let state = match &self.database_url {
            Some(url) => {
                ensure!(
                    !store::has_unmoved_state(&directory).with_context(|| unusable(&named))?,
                    "{} has a state of its own; move it with `outbound state move`, or choose another --state-dir",
                    named.display()
                );
                let state = store::open_shared(url, &key_file, lease).await?;
                fs::write(fleet_marker, "").with_context(|| unusable(&named))?;
                state
            }
            None => {
                ensure!(
                    !fleet_marker.exists(),
                    "{} belongs to a server in a fleet; start it with --database-url, or choose another --state-dir",
                    named.display()
                );
                store::open(&directory, &key_file).await.with_context(|| unusable(&named))?
            }
        };
        Ok(OpenedState { named, directory, key_file, state, lock })
    }

    /// Locks and opens the state in the state directory, which must already exist.
    async fn open_local<T>(
        &self,
        open: impl AsyncFnOnce(&Path, &Path) -> Result<T>,
    ) -> Result<(T, File)> {
        let (directory, key_file) = self.existing_paths()?;
        let lock = store::lock(&directory).with_context(|| unusable(&directory))?;
        Ok((open(&directory, &key_file).await.with_context(|| unusable(&directory))?, lock))
    }

    fn existing_paths(&self) -> Result<(PathBuf, PathBuf)> {
        let (directory, key_file) = self.paths()?;
        ensure!(
            directory.join(outbound_common::paths::DATABASE_FILE).exists(),
            "there is no state in {}: it has no {}; give its --state-dir, or restore a backup with `outbound state restore`",
            directory.display(),
            outbound_common::paths::DATABASE_FILE
        );
        Ok((directory, key_file))
    }

    fn check_is_local(&self) -> Result<()> {
        ensure!(
            self.database_url.is_none()
                && !self.paths()?.0.join(outbound_common::paths::FLEET_FILE).exists(),
            "a fleet's state is in PostgreSQL; use pg_dump and pg_restore"
        );
        Ok(())
    }

    async fn open_shared(&self) -> Result<State> {
        store::open_shared(
            self.database_url.as_deref().unwrap_or_default(),
            &self.paths()?.1,
            LEASE,
        )
        .await
    }

    /// The state directory and the key file.
    fn paths(&self) -> Result<(PathBuf, PathBuf)> {
        let directory = directories::state_or_default(self.state_dir.as_deref())?;
        let key_file = self
            .key_file
            .clone()
            .unwrap_or_else(|| directory.join(outbound_common::paths::KEY_FILE));
        Ok((directory, key_file))
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        super::harden_server_process()?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.execute())
    }

    async fn execute(self) -> Result<()> {
        match self {
            Self::Backup { file, location } => {
                location.check_is_local()?;
                let (directory, _) = location.existing_paths()?;
                let has_key = backup::backup(&directory, &file)
                    .with_context(|| format!("cannot back up {}", directory.display()))?;
                let key = match has_key {
                    true => "It holds the key, so keep it secret.",
                    false => "It does not hold the key, without which it cannot be restored.",
                };
                super::print(format!("Wrote {}. {key}\n", file.display()).as_bytes())
            }
            Self::Restore { file, danger_no_gap, location } => {
                location.check_is_local()?;
                let named = location.paths()?.0;
                let directory =
                    directories::make_private(&named).with_context(|| unusable(&named))?;
                let _lock = store::lock(&directory).with_context(|| unusable(&named))?;
                let restored = backup::restore(
                    &directory,
                    &file,
                    location.key_file.as_deref(),
                    danger_no_gap,
                    check_and_audit,
                )
                .await;
                report(
                    "Restored the state.",
                    &restored.with_context(|| format!("cannot restore {}", file.display()))?,
                )
            }
            Self::Recover { location } => {
                location.check_is_local()?;
                let (recovered, _lock) = location
                    .open_local(async |directory, key_file| {
                        backup::recover(directory, key_file, check_and_audit).await
                    })
                    .await?;
                report(
                    if recovered.loss == Loss::Nothing {
                        "The state is intact."
                    } else {
                        "Recovered the state."
                    },
                    &recovered,
                )
            }
            Self::RotateKey { new_key_file, location } => {
                let (state, _lock) = match location.database_url {
                    Some(_) => (location.open_shared().await?, None),
                    None => location
                        .open_local(store::open)
                        .await
                        .map(|(state, lock)| (state, Some(lock)))?,
                };
                state.rotate_key(&new_key_file, audit).await?;
                let file = new_key_file.display();
                let message = format!("The state now opens only with the key in {file}.\n");
                super::print(message.as_bytes())
            }
            Self::Move { location } => {
                let (state, _lock) = location.open_local(store::open_to_move).await?;
                let count =
                    move_state(&state, &location.open_shared().await?, &location.paths()?.0)
                        .await?;
                super::print(format!("Moved the state. Containers: {count}\nStart each server with --database-url and the same key.\n").as_bytes())
            }
        }
    }
}

fn report(
    done: &str,
    RepairReport { containers, loss, tokens, replaced }: &RepairReport,
) -> Result<()> {
    let mut text = format!("{done} Containers: {containers}\n");
    if *loss != Loss::Nothing {
        text += "Each container's history now has a gap, so `taint` denies requests, and so do budgets until the gap has left their window.\n";
    }
    if *loss == Loss::Anything {
        text += "Each container is locked down. Check its policy, and then run `outbound container unlock ID`.\n";
    }
    text += match tokens {
        TokenStatus::Current => "",
        TokenStatus::AsInBackup => {
            "Tokens and containers that were removed since the backup are back. Remove them again.\n"
        }
        TokenStatus::AllRevoked => {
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
