//! Posts each new approval to a webhook, in the background.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outbound_common::paths::WEBHOOK_SECRET_FILE;
use outbound_message::Request;
use outbound_policy::config::ApprovalsConfig;
use outbound_policy::{Invalid, Place};
use outbound_store::Approval;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::signature::Signer;
use crate::upstream::Upstream;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The delay in seconds before each attempt. A receiver can detect duplicates by the approval's ID.
const RETRY_DELAYS: [u64; 4] = [0, 1, 10, 60];

#[derive(Clone)]
pub struct Webhook {
    url: Arc<str>,
    signer: Arc<Signer>,
    upstream: Arc<Upstream>,
}

impl Webhook {
    /// `directory` is the state directory. Returns `None` if there is no webhook or there are no approvers.
    pub fn new(
        config: &ApprovalsConfig,
        directory: Option<&Path>,
        has_approvers: bool,
        upstream: &Arc<Upstream>,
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
        Ok(Some(Self {
            url: url.as_str().into(),
            signer: signer.into(),
            upstream: upstream.clone(),
        }))
    }

    /// The webhook gets neither the request's query nor its body. Chat services display `text`.
    pub(super) fn notify(&self, approval: &Approval, url: &str, text: &str) {
        let Approval { id, container, reason, method, digest, body_length, .. } = approval;
        let shown = json!(approval);
        let expires_at = &shown["expiresAt"];
        let body = json!({
            "type": "approval.requested",
            "timestamp": shown["askedAt"],
            // Chat services treat angle brackets as links and mentions.
            "text": text.replace(['<', '>'], ""),
            "approval": {"id": id, "container": container, "reason": reason, "method": method, "url": url, "bodyLength": body_length, "digest": digest, "expiresAt": expires_at},
        });
        let (webhook, body, id) = (self.clone(), Bytes::from(body.to_string()), id.clone());
        tokio::spawn(async move {
            for pause in RETRY_DELAYS {
                sleep(Duration::from_secs(pause)).await;
                let posting = async {
                    let mut request =
                        Request::post(&webhook.url, "application/json", body.clone())?;
                    let now = time::OffsetDateTime::now_utc().unix_timestamp();
                    request.headers.extend(webhook.signer.headers(&id, now, &body));
                    webhook.upstream.send_own(request).await
                };
                let why = match timeout(TIMEOUT, posting).await {
                    Ok(Ok(response)) if response.status().is_success() => return,
                    Ok(Ok(response)) => format!("it answered {}", response.status()),
                    Ok(Err(problem)) => problem.message.clone(),
                    Err(_) => "it did not answer in time".to_owned(),
                };
                warn!("the webhook could not be notified of approval {id}: {why}");
            }
        });
    }
}
