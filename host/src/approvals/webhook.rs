//! Tells a URL of each request for an approval. No request waits for that.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outbound_message::Request;
use outbound_policy::config::ApprovalsConfig;
use outbound_policy::{Invalid, Place};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Approval;
use super::signature::Signer;
use crate::gateway::Gateway;
use crate::log::{self, Level};
use crate::store::WEBHOOK_SECRET_FILE;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds before each attempt. The approval's ID tells a repeat.
const PAUSES: [u64; 4] = [0, 1, 10, 60];

#[derive(Clone)]
pub struct Webhook {
    url: Arc<str>,
    signer: Arc<Signer>,
}

impl Webhook {
    /// `directory` is that of the state. Without approvers nothing is ever announced.
    pub fn new(
        config: &ApprovalsConfig,
        directory: Option<&Path>,
        has_approvers: bool,
    ) -> Result<Option<Self>, Invalid> {
        let place = Place::at("approvals");
        let Some(url) = &config.webhook else { return Ok(None) };
        Request::new(http::Method::POST, url)
            .map_err(|problem| place.key("webhook").invalid(&problem.message))?;
        let signer = match (&config.webhook_secret_file, directory) {
            _ if !has_approvers => return Ok(None),
            (Some(file), _) => Signer::read(file),
            (None, Some(directory)) => Signer::read_or_create(&directory.join(WEBHOOK_SECRET_FILE)),
            (None, None) => Ok(Signer::random()),
        };
        let signer = signer
            .map_err(|why| place.key("webhookSecretFile").invalid(format_args!("{why:#}")))?;
        Ok(Some(Self { url: url.as_str().into(), signer: signer.into() }))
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
        let shown = json!(approval);
        let expires_at = &shown["expiresAt"];
        let body = json!({
            "type": "approval.requested",
            "timestamp": shown["askedAt"],
            // Such services take angle brackets for links and mentions.
            "text": text.replace(['<', '>'], ""),
            "approval": {"id": id, "container": container, "reason": reason, "method": method, "url": url, "bodyLength": body_length, "digest": digest, "expiresAt": expires_at},
        });
        let (webhook, body, id) = (self.clone(), Bytes::from(body.to_string()), id.clone());
        tokio::spawn(async move {
            for pause in PAUSES {
                sleep(Duration::from_secs(pause)).await;
                let posting = async {
                    let mut request =
                        Request::post(&webhook.url, "application/json", body.clone())?;
                    let now = time::OffsetDateTime::now_utc().unix_timestamp();
                    request.headers.extend(webhook.signer.headers(&id, now, &body));
                    gateway.upstream.send_own(request).await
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
