//! The commands that talk to a running host.

mod client;
mod container;
mod handler;
mod output;
mod secret;
mod token;

use anyhow::Result;
use clap::Subcommand;
use http::Method;

use self::client::{Client, Connection, path};
use self::output::{Output, cell, table};

#[derive(Subcommand)]
pub enum Command {
    /// Register containers, and change their policy while they run
    Container(WithHost<container::Command>),
    /// Upload handlers, and grant them what they need
    Handler(WithHost<handler::Command>),
    /// Set, rotate and delete secrets
    Secret(WithHost<secret::Command>),
    /// Make and revoke tokens for the API
    Token(WithHost<token::Command>),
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
            Self::Handler(with) => with.connection.run(|client| with.command.run(client)),
            Self::Secret(with) => with.connection.run(|client| with.command.run(client)),
            Self::Token(with) => with.connection.run(|client| with.command.run(client)),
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
