use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use http::Method;
use outbound_policy::config::decode_text;
use serde_json::json;
use time::format_description::well_known::Rfc3339;

use super::client::{Client, path};
use super::output::{Columns, Output};
use crate::cli::config::json_object;
use crate::secrets::known;

pub const COLUMNS: &Columns = &[
    ("SECRET", "/name"),
    ("HOSTS", "/hosts"),
    ("PLACEHOLDER", "/placeholder"),
    ("EXPIRES", "/expiresAt"),
    ("SOURCE", "/source"),
];

#[derive(Subcommand)]
pub enum Command {
    /// List the shared secrets, or a container's own
    List(Owner),
    /// Set or rotate a secret. Its value is read from standard input, or with --from-env
    Set(Set),
    /// Delete a secret
    Delete {
        name: String,
        #[command(flatten)]
        owner: Owner,
    },
}

#[derive(clap::Args)]
pub struct Owner {
    /// The container that the secret belongs to [default: it is shared by all]
    #[arg(long, value_name = "ID")]
    container: Option<String>,
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    #[command(flatten)]
    owner: Owner,
    /// Where the value may be sent [default: known for the usual names]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Take the value from this variable
    #[arg(long, value_name = "VARIABLE")]
    from_env: Option<String>,
    /// Give workloads a stand-in under the secret's name
    #[arg(long)]
    placeholder: bool,
    /// A further header in which the stand-in is swapped
    #[arg(long, value_name = "NAME", requires = "placeholder")]
    header: Vec<String>,
    /// A query key in which the stand-in is swapped
    #[arg(long, value_name = "KEY", requires = "placeholder")]
    query_key: Vec<String>,
    /// Let the value travel without TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// Let the workload send credentials of its own to these hosts
    #[arg(long)]
    other_credentials: bool,
    /// Send OAuth access tokens, got as this JSON object says, with the value as the client secret
    #[arg(long, value_name = "JSON")]
    oauth: Option<String>,
    /// The OAuth client has no secret, and shows the container's identity token instead
    #[arg(long, requires = "oauth", conflicts_with = "from_env")]
    no_value: bool,
    /// Stop using the value after this many seconds
    #[arg(long, value_name = "SECONDS")]
    expires_in: Option<u32>,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<Output> {
        let shown = match self {
            Self::List(Owner { container: None }) => client.list("secrets", "")?,
            Self::List(Owner { container: Some(id) }) => {
                client.call(Method::GET, &path(&["containers", &id]), None)?["secrets"].take()
            }
            Self::Set(set) => {
                client.call(Method::PUT, &set.owner.path(&set.name), Some(set.body()?))?
            }
            Self::Delete { name, owner } => {
                return client.call(Method::DELETE, &owner.path(&name), None).map(Output::silent);
            }
        };
        Ok(Output::table(shown, COLUMNS))
    }
}

impl Owner {
    fn path(&self, name: &str) -> String {
        self.container.as_ref().map_or_else(
            || path(&["secrets", name]),
            |id| path(&["containers", id, "secrets", name]),
        )
    }
}

impl Set {
    fn body(&self) -> Result<serde_json::Value> {
        let hosts = match known::hosts_of(&self.name) {
            _ if !self.hosts.is_empty() => json!(self.hosts),
            Some(known) => json!(known),
            None => bail!(
                "the hosts of this secret are not known; name them, as in `--hosts api.example.com`"
            ),
        };
        let expires_at = self.expires_in.map(|seconds| {
            (crate::clock::now() + time::Duration::seconds(seconds.into())).format(&Rfc3339)
        });
        Ok(json!({
            "oauth": self.oauth.as_deref().map(|text| json_object("--oauth", Some(text))).transpose()?,
            "value": if self.no_value { None } else { Some(self.value()?.trim().to_owned()) },
            "hosts": hosts,
            "placeholder": self.placeholder,
            "headers": self.header,
            "queryKeys": self.query_key,
            "allowPlaintext": self.allow_plaintext,
            "otherCredentials": self.other_credentials,
            "expiresAt": expires_at.transpose()?,
        }))
    }

    /// Never an argument, which other processes and the shell's history would see.
    fn value(&self) -> Result<String> {
        if let Some(variable) = &self.from_env {
            return std::env::var(variable).ok().context(
                "--from-env takes the name of an exported variable, and that one is not set",
            );
        }
        if std::io::stdin().is_terminal() {
            bail!("pipe the value in, or use --from-env: typed here, it would show on the screen");
        }
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        decode_text(&bytes).map_err(|_| anyhow!("the value is not text"))
    }
}
