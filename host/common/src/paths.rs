//! Names of the files in a state directory that several crates use, and directory listings.

use std::fs::DirEntry;
use std::path::Path;

/// Serves the API to any process that can open it.
pub const CONTROL_SOCKET: &str = "control.sock";
/// Launchers pass their listeners to the server over this socket.
pub const ATTACH_SOCKET: &str = "attach.sock";
pub const DATABASE_FILE: &str = "state.db";
/// Marks the directory of a server in a fleet, so that no empty state is created there by mistake.
pub const FLEET_FILE: &str = "fleet";
/// Holds the state's encryption key, unless another file is configured.
pub const KEY_FILE: &str = "key";
/// Holds the inputs of tenants' jobs, unless another directory is configured.
pub const INPUTS_DIRECTORY: &str = "inputs";
/// Holds the key that signs the approval webhook, unless another file is configured.
pub const WEBHOOK_SECRET_FILE: &str = "webhook-secret";

/// Whether a server has used `directory`, alone or in a fleet.
pub fn is_state_directory(directory: &Path) -> bool {
    [DATABASE_FILE, FLEET_FILE].iter().any(|name| directory.join(name).exists())
}

/// Lists `directory`, ignoring errors.
pub fn entries_of(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    directory.read_dir().into_iter().flatten().flatten()
}
