use anyhow::Result;
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::Method;
use outbound_store::Scope;
use serde_json::json;

use super::client::{Client, path};
use super::output::{Output, cell};

#[derive(Subcommand)]
pub enum Command {
    /// List the API tokens
    List,
    /// Create an API token and print it. It cannot be shown again
    Create {
        /// The name of the token
        name: String,
        /// The access that the token gives
        #[arg(long, value_parser = scope_parser())]
        scope: Scope,
        /// Limit an attach or events token to this container, and revoke it when the container is
        /// deleted
        #[arg(long, value_name = "ID")]
        container: Option<String>,
        /// The tenant whose jobs and inputs a jobs token can use
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
    /// Revoke an API token
    Revoke {
        /// The name of the token
        name: String,
    },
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

pub fn scope_parser() -> impl TypedValueParser<Value = Scope> {
    PossibleValuesParser::new(["admin", "approver", "attach", "events", "jobs", "read"])
        .try_map(|name| serde_json::from_value(name.into()))
}
