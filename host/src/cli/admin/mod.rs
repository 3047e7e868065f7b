//! The commands that talk to a running host.

mod approval;
mod audit;
mod client;
mod container;
mod handler;
pub mod history;
mod output;
mod secret;
mod token;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use http::Method;

pub use self::client::{Client, Connection, escape, path};
use self::output::{Output, cell, table};
use super::author;
use crate::gateway::Scope;
use crate::secrets::SigningKey;

#[derive(Subcommand)]
pub enum Command {
    /// Register containers, and change their policy while they run
    Container(WithHost<container::Command>),
    /// Write, build and test handlers; upload them, and grant them what they need
    Handler(WithHost<OnHandlers>),
    /// Set, rotate and delete secrets
    Secret(WithHost<secret::Command>),
    /// Show what a container has done
    History(history::Flags),
    /// List, grant and deny the requests that wait for a person
    Approval(WithHost<approval::Command>),
    /// Export and verify the audit log
    Audit(WithHost<audit::Command>),
    /// Make and revoke tokens for the API
    Token(WithHost<token::Command>),
    /// List the hosts of the fleet
    Hosts(Connection),
    /// Print the public keys of containers' identity tokens, as a JSON Web Key Set
    Identity {
        /// Of this private key, and not of a running host
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print a link that signs in to the console once
    Console {
        /// What it may do: admin, approver or read
        #[arg(long, default_value = "admin", hide_possible_values = true)]
        scope: Scope,
        #[command(flatten)]
        connection: Connection,
    },
    /// Say which rules and handlers a request would meet, and why
    Explain {
        /// The container
        id: String,
        url: String,
        #[arg(long, short = 'X', default_value = "GET")]
        method: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Subcommand)]
pub enum OnHandlers {
    #[command(flatten)]
    Local(author::Command),
    #[command(flatten)]
    Remote(handler::Command),
}

#[derive(clap::Args)]
pub struct WithHost<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Container(with) => with.connection.run(|client| with.command.run(client)),
            Self::Handler(WithHost { command: OnHandlers::Local(command), connection }) => {
                command.run(connection.json)
            }
            Self::Handler(WithHost { command: OnHandlers::Remote(command), connection }) => {
                connection.run(|client| command.run(client))
            }
            Self::Secret(with) => with.connection.run(|client| with.command.run(client)),
            Self::History(flags) => flags.run(),
            Self::Approval(with) => with.connection.run(|client| with.command.run(client)),
            Self::Audit(with) => with
                .command
                .run(&with.connection.client()?)?
                .map_or(Ok(()), |output| with.connection.show(&output)),
            Self::Token(with) => with.connection.run(|client| with.command.run(client)),
            Self::Hosts(connection) => connection.run(|client| {
                let columns =
                    [("NAME", "/name"), ("VERSION", "/version"), ("CONTAINERS", "/containers")];
                Ok(Output::table(client.list("hosts", "")?, &columns))
            }),
            Self::Identity { key_file, connection } => connection.run(|client| {
                let json = match key_file {
                    Some(file) => serde_json::to_value(SigningKey::read(&file)?.jwks())?,
                    None => client.call(Method::GET, "/.well-known/jwks.json", None)?,
                };
                Ok(Output { text: format!("{json:#}\n"), json })
            }),
            Self::Console { scope, connection } => connection.run(|client| {
                let json = client.call(
                    Method::POST,
                    "/v1/console/links",
                    Some(serde_json::json!({"scope": scope})),
                )?;
                Ok(Output { text: cell(&json["url"]) + "\n", json })
            }),
            Self::Explain { id, url, method, connection } => {
                connection.run(|client| explain(client, &id, &url, &method))
            }
        }
    }
}

fn explain(client: &Client, id: &str, url: &str, method: &str) -> Result<Output> {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("url", url), ("method", method)])
        .finish();
    let reply = client.call(
        Method::GET,
        &format!("{}?{query}", path(&["containers", id, "explain"])),
        None,
    )?;
    let steps = table(
        &reply["steps"],
        &[("STAGE", "/stage"), ("HANDLER", "/binding/handler"), ("WHY", "/reason")],
    );
    Ok(Output { text: format!("{steps}\nOutcome: {}\n", cell(&reply["outcome"])), json: reply })
}
