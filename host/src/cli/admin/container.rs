use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Subcommand, ValueEnum};
use http::Method;
use serde_json::{Value, json};

use super::client::{Client, escape, path};
use super::output::{Output, fields, table};
use crate::cli::config::{ConfigFile, json_object};

#[derive(Subcommand)]
pub enum Command {
    /// List containers
    List {
        /// Only those with this label
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<String>,
    },
    /// Register a container, or update what is given
    Create {
        id: String,
        /// A configuration file whose [policy] and [secrets] become the container's own
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<String>,
    },
    /// Describe a container and the rules that apply to it
    Show { id: String },
    /// Print the certificate that a container's workload must trust
    Ca { id: String },
    /// Delete a container, with its CA and secrets
    Delete { id: String },
    /// End and deny all of a container's traffic and actions, until it is unlocked
    Lock { id: String },
    /// Lift a lockdown. The policy is as it was last set
    Unlock { id: String },
    /// Set the catch-all, or with --host a rule by host
    SetHandler {
        id: String,
        handler: String,
        /// A JSON object
        #[arg(long, value_name = "JSON")]
        params: Option<String>,
        #[arg(long, value_name = "PATTERN")]
        host: Option<String>,
        /// Whether it also beats rules by host [default: as the handler is registered]
        #[arg(long, value_name = "BOOL", conflicts_with = "host", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        exclusive: Option<bool>,
    },
    /// Remove the runtime catch-all, or with --host a runtime rule by host
    UnsetHandler {
        id: String,
        #[arg(long, value_name = "PATTERN")]
        host: Option<String>,
    },
    /// Add to allowedHosts. If there is no such list this makes one, which denies all other hosts
    Allow(ListEdit),
    /// Add to deniedHosts
    Deny(ListEdit),
    /// Replace the guards
    SetGuards {
        id: String,
        /// A JSON list of bindings, such as '[{"handler": "readOnly"}]'
        guards: String,
    },
    /// Remove a runtime override, which brings back what was configured
    Reset { id: String, what: Override },
}

#[derive(clap::Args)]
pub struct ListEdit {
    id: String,
    #[arg(required = true, value_name = "PATTERN", value_delimiter = ',')]
    patterns: Vec<String>,
    /// Remove them instead
    #[arg(long)]
    remove: bool,
}

#[derive(Clone, ValueEnum)]
pub enum Override {
    OutboundHandler,
    OutboundByHost,
    AllowedHosts,
    DeniedHosts,
    Guards,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<Output> {
        let whole = |method, id: &str, body| client.call(method, &path(&["containers", id]), body);
        let change = |method, id: &str, part: &str, body| {
            let state = client.call(method, &path(&["containers", id, part]), body)?;
            Ok(Output { text: policy(&state), json: state })
        };
        let lockdown = |method, id: &str| {
            client.call(method, &path(&["containers", id, "lockdown"]), None).map(Output::silent)
        };
        let edit = |part, list: ListEdit| {
            change(
                Method::PATCH,
                &list.id,
                part,
                Some(json!({if list.remove { "remove" } else { "add" }: list.patterns})),
            )
        };
        match self {
            Self::List { label } => {
                let query: String =
                    label.iter().map(|label| format!("label={}&", escape(label))).collect();
                let columns = [
                    ("ID", "/id"),
                    ("ATTACHED", "/attached"),
                    ("LOCKED", "/locked"),
                    ("BLOCKED", "/blocked"),
                    ("CREATED", "/createdAt"),
                    ("LABELS", "/labels"),
                ];
                Ok(Output::table(client.list("containers", &query)?, &columns))
            }
            Self::Create { id, config, label } => {
                whole(Method::PUT, &id, Some(registration(config, &label)?)).map(describe)
            }
            Self::Show { id } => whole(Method::GET, &id, None).map(describe),
            Self::Ca { id } => {
                let json = whole(Method::GET, &id, None)?["caPem"].take();
                Ok(Output { text: json.as_str().unwrap_or_default().to_owned(), json })
            }
            Self::Delete { id } => whole(Method::DELETE, &id, None).map(Output::silent),
            Self::Lock { id } => lockdown(Method::PUT, &id),
            Self::Unlock { id } => lockdown(Method::DELETE, &id),
            Self::SetHandler { id, handler, params, host, exclusive } => {
                let binding = json!({"handler": handler, "params": json_object("--params", params.as_deref())?, "exclusive": exclusive});
                match host {
                    Some(host) => {
                        change(Method::PATCH, &id, "outbound-by-host", Some(json!({host: binding})))
                    }
                    None => change(Method::PUT, &id, "outbound-handler", Some(binding)),
                }
            }
            Self::UnsetHandler { id, host: Some(host) } => {
                change(Method::PATCH, &id, "outbound-by-host", Some(json!({host: null})))
            }
            Self::UnsetHandler { id, host: None } => {
                change(Method::DELETE, &id, "outbound-handler", None)
            }
            Self::Allow(list) => edit("allowed-hosts", list),
            Self::Deny(list) => edit("denied-hosts", list),
            Self::SetGuards { id, guards } => {
                let guards = serde_json::from_str(&guards).context(
                    "the guards are not JSON; write them like '[{\"handler\": \"readOnly\"}]'",
                )?;
                change(Method::PUT, &id, "guards", Some(guards))
            }
            Self::Reset { id, what } => change(
                Method::DELETE,
                &id,
                what.to_possible_value().unwrap_or_default().get_name(),
                None,
            ),
        }
    }
}

fn registration(config: Option<PathBuf>, labels: &[String]) -> Result<Value> {
    let file = ConfigFile::read(config.as_deref())?;
    let (mut registration, _) = file.registration(|invalid| file.explain(invalid))?;
    let pairs: Option<_> = labels
        .iter()
        .map(|label| label.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())))
        .collect();
    registration.labels =
        Some(pairs.context("--label: write it as KEY=VALUE")?).filter(|_| !labels.is_empty());
    Ok(serde_json::to_value(registration)?)
}

fn describe(container: Value) -> Output {
    let head = [
        ("ID", "/id"),
        ("Created", "/createdAt"),
        ("Attached", "/attached"),
        ("Locked down", "/locked"),
        ("Blocked", "/blocked"),
        ("Labels", "/labels"),
        ("Proxy URL", "/proxyUrl"),
        ("Environment", "/env"),
    ];
    let mut text = format!("{}\n{}", fields(&container, &head), policy(&container));
    if container["secrets"].get(0).is_some() {
        text += &format!("\n{}", table(&container["secrets"], super::secret::COLUMNS));
    }
    Output { text, json: container }
}

fn policy(state: &Value) -> String {
    let lists = fields(
        state,
        &[
            ("Denied hosts", "/deniedHosts"),
            ("Allowed hosts", "/allowedHosts"),
            ("Tunnels", "/tunnels"),
            ("Peers", "/peers"),
            ("Internet", "/enableInternet"),
            ("ETag", "/etag"),
        ],
    );
    let columns = [
        ("ROLE", "/role"),
        ("TIER", "/tier"),
        ("PATTERN", "/pattern"),
        ("HANDLER", "/binding/handler"),
        ("PARAMS", "/binding/params"),
        ("MATCH", "/binding/match"),
        ("EXCEPT", "/binding/except"),
    ];
    if state["rules"].get(0).is_some() {
        format!("{lists}\n{}", table(&state["rules"], &columns))
    } else {
        lists
    }
}
