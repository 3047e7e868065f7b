//! Tells a URL of each request for an approval. No request waits for that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outbound_message::Request;
use outbound_policy::config::ApprovalsConfig;
use outbound_policy::{Invalid, Place};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Approval;
use crate::gateway::Gateway;
use crate::log::{self, Level};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds before each attempt. The approval's ID tells a repeat.
const PAUSES: [u64; 4] = [0, 1, 10, 60];

pub struct Webhook(Arc<str>);

impl Webhook {
    pub fn new(config: &ApprovalsConfig) -> Result<Option<Self>, Invalid> {
        let Some(url) = &config.webhook else { return Ok(None) };
        Request::new(http::Method::POST, url)
            .map_err(|problem| Place::at("approvals").key("webhook").invalid(&problem.message))?;
        Ok(Some(Self(url.as_str().into())))
    }

    /// It gets neither the query nor the body. `text` is what chat services show.
    pub(super) fn announce(
        &self,
        gateway: Arc<Gateway>,
        approval: &Approval,
        url: &str,
        text: &str,
    ) {
        let Approval { id, container, reason, method, digest, body_length, .. } = approval;
        let expires_at = &json!(approval)["expiresAt"];
        let body = json!({
            "type": "approval.requested",
            // Such services take angle brackets for links and mentions.
            "text": text.replace(['<', '>'], ""),
            "approval": {"id": id, "container": container, "reason": reason, "method": method, "url": url, "bodyLength": body_length, "digest": digest, "expiresAt": expires_at},
        });
        let (target, body, id) = (self.0.clone(), Bytes::from(body.to_string()), id.clone());
        tokio::spawn(async move {
            for pause in PAUSES {
                sleep(Duration::from_secs(pause)).await;
                let posting = async {
                    gateway
                        .upstream
                        .send_own(Request::post(&target, "application/json", body.clone())?)
                        .await
                };
                let why = match timeout(TIMEOUT, posting).await {
                    Ok(Ok(response)) if response.status().is_success() => return,
                    Ok(Ok(response)) => format!("it answered {}", response.status()),
                    Ok(Err(problem)) => problem.message.clone(),
                    Err(_) => "it did not answer in time".to_owned(),
                };
                log::line(
                    Level::Warn,
                    format_args!("the webhook was not told of approval {id}: {why}"),
                );
            }
        });
    }
}
