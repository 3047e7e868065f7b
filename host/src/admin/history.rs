use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use serde_json::Value;
use time::format_description::well_known::Rfc3339;

use super::client::{Client, Connection, path};
use super::output::cell;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Flags {
    /// The ID of the container
    id: String,
    /// Show only entries in these states: denied, pending, succeeded, failed, not-sent, unknown
    #[arg(long, value_delimiter = ',')]
    state: Vec<String>,
    /// Show only entries of these kinds: request, websocket, tunnel, fetch, peer, inbound, action,
    /// event, approval, policy, gap
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Show only requests to this host, glob or CIDR block
    #[arg(long, value_name = "PATTERN")]
    host: Option<String>,
    /// Show only requests with these HTTP methods
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Show only actions and events with these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    action: Vec<String>,
    /// Show only entries since this time (RFC 3339), or from the last 90s, 15m, 2h, 7d and so on
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Keep printing new entries until interrupted
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Flags {
    /// Prints one line for each entry, page by page.
    pub fn run(&self) -> Result<()> {
        let (client, query) = (self.connection.client()?, self.query()?);
        let line = |entry: &Value| {
            if self.connection.json { format!("{entry}\n") } else { describe(entry) }
        };
        read(&client, &self.id, &query, self.follow, |entries| {
            let text: String = entries.iter().map(line).collect();
            crate::print_unless_closed(text.as_bytes())
        })
    }

    fn query(&self) -> Result<String> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let lists = [
            ("state", &self.state),
            ("kind", &self.kind),
            ("method", &self.method),
            ("action", &self.action),
        ];
        query.extend_pairs(
            lists.into_iter().flat_map(|(key, list)| list.iter().map(move |word| (key, word))),
        );
        query.extend_pairs(self.host.iter().map(|host| ("host", host)));
        query.extend_pairs(
            self.since.as_deref().map(parse_since).transpose()?.map(|time| ("since", time)),
        );
        Ok(query.finish())
    }
}

/// Calls `take` with each page, until `take` returns false.
pub fn read(
    client: &Client,
    id: &str,
    query: &str,
    follows: bool,
    mut take: impl FnMut(Vec<Value>) -> Result<bool>,
) -> Result<()> {
    let (path, mut after) = (path(&["containers", id, "history"]), String::new());
    loop {
        let mut page =
            client.call(Method::GET, &format!("{path}?limit=1000&after={after}&{query}"), None)?;
        let is_last = page["next"].is_null();
        if !take(serde_json::from_value(page["items"].take())?)? || is_last && !follows {
            return Ok(());
        } else if is_last {
            std::thread::sleep(FOLLOW_INTERVAL);
        }
        after = cell(&page["cursor"]);
    }
}

fn parse_since(text: &str) -> Result<String> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let seconds = units.into_iter().find_map(|(unit, seconds)| {
        Some(i64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds)
    });
    let Some(seconds) = seconds else { return Ok(text.to_owned()) };
    let time = time::OffsetDateTime::now_utc().checked_sub(time::Duration::seconds(seconds));
    time.and_then(|time| time.format(&Rfc3339).ok()).context("--since: that is too long ago")
}

/// A short description of an entry, such as `GET https://example.com/`.
pub fn subject(entry: &Value) -> String {
    let text = |key: &str| if entry[key].is_null() { String::new() } else { cell(&entry[key]) };
    let port = match (&*text("scheme"), entry["port"].as_u64()) {
        ("http", Some(80)) | ("https", Some(443)) => String::new(),
        _ => format!(":{}", text("port")),
    };
    match &*text("kind") {
        "action" | "event" => {
            let key = entry["tags"][0]["key"].as_str().filter(|_| entry["kind"] == "event");
            format!(
                "{} {} {}{}",
                text("kind"),
                text("action"),
                text("path"),
                key.map(|key| format!(" {}", cell(&key.into()))).unwrap_or_default()
            )
        }
        "approval" => format!("approval {} by {}", text("approval"), text("source")),
        "policy" if entry["change"].is_string() => {
            format!("policy {}: {} {}", text("policy"), text("source"), text("change"))
        }
        "policy" if entry["policy"] == 0 => "the server restarted".to_owned(),
        "policy" => format!("policy {} applied", text("policy")),
        "gap" => "gap: entries before this may have been lost".to_owned(),
        "tunnel" if entry["scheme"] == "dns" => format!("DNS lookup of {}", text("host")),
        kind @ ("tunnel" | "peer") => format!("{kind} {}{port}", text("host")),
        "inbound" => {
            format!("inbound {} from {} to port {}", text("scheme"), text("source"), text("port"))
        }
        _ if entry["method"].is_null() => {
            let port = entry["port"].as_u64().map(|port| format!(":{port}")).unwrap_or_default();
            format!("{} to {}{port}", text("scheme"), text("host"))
        }
        kind => {
            let prefix = if kind == "request" { String::new() } else { format!("{kind} ") };
            format!(
                "{prefix}{} {}://{}{port}{}",
                text("method"),
                text("scheme"),
                text("host"),
                text("path")
            )
        }
    }
}

fn describe(entry: &Value) -> String {
    let runs = entry["handlers"].as_array().into_iter().flatten();
    let observed = runs
        .filter(|run| !run["observed"].is_null())
        .map(|run| format!("({} would deny: {})", cell(&run["handler"]), cell(&run["observed"])));
    let details =
        [&entry["status"], &entry["code"]].into_iter().filter(|detail| !detail.is_null()).map(cell);
    let cause = [("by", "rule"), ("because", "reason")]
        .into_iter()
        .filter(|(_, key)| !entry[key].is_null());
    let cause = cause.map(|(word, key)| format!("{word} {}", cell(&entry[key])));
    let words: Vec<_> =
        [subject(entry)].into_iter().chain(details).chain(observed).chain(cause).collect();
    format!("{:.19}Z  {:9}  {}\n", cell(&entry["time"]), cell(&entry["state"]), words.join(" "))
}
