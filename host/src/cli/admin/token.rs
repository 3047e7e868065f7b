use anyhow::Result;
use clap::Subcommand;
use http::Method;
use serde_json::json;

use super::client::{Client, path};
use super::output::{Output, cell};
use crate::gateway::Scope;

#[derive(Subcommand)]
pub enum Command {
    /// List tokens
    List,
    /// Make a token and print it, this once
    Create {
        name: String,
        #[arg(long)]
        scope: Scope,
        /// Make an attach or events token good for this container alone, and end with it
        #[arg(long, value_name = "ID")]
        container: Option<String>,
        /// Whose jobs and inputs a jobs token is for
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
    /// Revoke a token
    Revoke { name: String },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<Output> {
        match self {
            Self::List => Ok(Output::table(
                client.list("tokens", "")?,
                &[
                    ("NAME", "/name"),
                    ("SCOPE", "/scope"),
                    ("CONTAINER", "/container"),
                    ("TENANT", "/tenant"),
                    ("CREATED", "/createdAt"),
                ],
            )),
            Self::Create { name, scope, container, tenant } => {
                let json = client.call(
                    Method::POST,
                    "/v1/tokens",
                    Some(json!({"name": name, "scope": scope, "container": container, "tenant": tenant})),
                )?;
                Ok(Output { text: cell(&json["token"]) + "\n", json })
            }
            Self::Revoke { name } => {
                client.call(Method::DELETE, &path(&["tokens", &name]), None).map(Output::silent)
            }
        }
    }
}
