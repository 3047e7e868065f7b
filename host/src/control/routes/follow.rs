//! Entries as server-sent events. A stream ends with the container, the host, or the caller's token.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Channel;
use outbound_history::Entry;
use outbound_message::Body;

use super::history::{HistoryPage, after, filter, source};
use crate::control::call::Call;
use crate::control::error::ApiError;
use crate::history::{Source, Wanted};

const INTERVAL: Duration = Duration::from_millis(100);
/// A follower that is sent nothing for this many of those gets a comment, which finds out if it has gone.
const QUIET_INTERVALS: u32 = 150;
/// A follower of all containers that is this far behind goes on from the newest.
const MOST_BEHIND: u64 = 20_000;
const PAGE: usize = 1000;

enum Feed {
    /// A log of this host's, or the audit log.
    Near(Source),
    /// The log of a container that may be on any host.
    Far,
}

/// Events, the place after them, and whether more is there already.
type Batch = (String, u64, bool);

pub(super) async fn follow(call: Call) -> Result<Body, ApiError> {
    let gateway = call.gateway().clone();
    let incarnation = match call.is_of_container {
        true => Some(gateway.incarnation_of(&call.id).await?),
        false => None,
    };
    let feed = match gateway.fleet.is_some() && call.is_of_container {
        true => Feed::Far,
        false => Feed::Near(source(&call)?),
    };
    let (mut after, wanted) = (after(&call)?, filter(&call)?);
    if call.all_of("last").chain(call.all_of("before")).next().is_some() {
        return Err(ApiError::invalid(
            "`last` and `before` cannot be followed; follow from the `cursor` that they give",
        ));
    }
    let ((mut events, body), mut work) = (Channel::<Bytes>::new(1), gateway.drain.work());
    let following = async move {
        let mut quiet = QUIET_INTERVALS;
        while call.api.still_knows(&call.by) && gateway.has_lease() {
            let (text, cursor, has_more) = feed.next(&call, after, wanted.clone()).await?;
            if incarnation.is_some() && gateway.incarnation_of(&call.id).await.ok() != incarnation {
                break;
            }
            (after, quiet) = (cursor, quiet + 1);
            if !text.is_empty() || quiet > QUIET_INTERVALS {
                events
                    .send_data(if text.is_empty() { ":\n\n".into() } else { text.into() })
                    .await
                    .ok()?;
                quiet = 0;
            }
            if !has_more {
                tokio::time::sleep(INTERVAL).await;
            }
        }
        Some(())
    };
    tokio::spawn(async move { work.unless_stopped(following).await });
    Ok(Body::stream(body))
}

impl Feed {
    async fn next(&self, call: &Call, after: u64, wanted: impl Wanted) -> Option<Batch> {
        let Self::Near(source) = self else {
            let mut call = call.clone();
            call.asked.query.extend([
                ("after".to_owned(), after.to_string()),
                ("limit".to_owned(), PAGE.to_string()),
            ]);
            let reply =
                call.api.clone().run_operation("getHistory", call, Bytes::new()).await.ok()?;
            let page: HistoryPage = serde_json::from_slice(&reply.body).ok()?;
            let text = page
                .items
                .iter()
                .map(|entry| event(entry.position, entry))
                .collect::<Option<_>>()?;
            return Some((text, page.cursor.parse().ok()?, page.next.is_some()));
        };
        let end = source.end().await.ok()?;
        if !call.is_of_container && end > after + MOST_BEHIND {
            return Some((
                format!("event: skipped\nid: {end}\ndata: {{\"count\":{}}}\n\n", end - after),
                end,
                false,
            ));
        }
        let page = source.page(after, end, PAGE, wanted).await.ok()?;
        let text = page
            .entries
            .iter()
            .map(|(place, entry)| event(*place, entry))
            .collect::<Option<_>>()?;
        Some((text, page.cursor, page.has_more))
    }
}

fn event(place: u64, entry: &Entry) -> Option<String> {
    Some(format!("id: {place}\ndata: {}\n\n", serde_json::to_string(entry).ok()?))
}
