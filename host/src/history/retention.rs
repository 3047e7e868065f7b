//! Keeps the audit log and the containers' logs within their budgets, at the cost of whoever has the most.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::audit::{EVICT, Span};
use super::{AdminChange, Journal, SERVER};
use crate::store::archive::{Archive, AuditIndexRow};

/// A budget is looked at each time that this part of it has been written.
pub const STEPS: u64 = 32;

/// What is still to go from the audit log, in bytes.
#[derive(Debug, Default, PartialEq)]
struct Excess {
    by_container: HashMap<String, u64>,
    /// What is left over once each is within its share. It goes from the start of the log.
    oldest: u64,
}

impl Journal {
    /// Drops the lines that are too old, and those that are over the budget.
    pub async fn trim_audit(self: &Arc<Self>) -> Result<()> {
        let (Some(archive), Some(config)) = (self.archive.clone(), self.audit) else {
            return Ok(());
        };
        let budget = u64::from(config.keep_mb.get()) << 20;
        let measuring = archive.clone();
        let mut excess =
            Excess::of(blocking(move || audit_sizes(&*measuring)).await?, budget - budget / STEPS);
        let from_ms =
            self.clock.now_ms().saturating_sub(u64::from(config.keep_days.get()) * 86_400_000);
        let (mut after, mut is_start) = (0, true);
        while is_start || !excess.by_container.is_empty() {
            let (reading, dropping, journal) = (archive.clone(), archive.clone(), self.clone());
            let rows = blocking(move || reading.audit_index(after)).await?;
            let Some(last) = rows.last() else { break };
            after = last.sequence;
            let (mut dropped, mut runs) = (Vec::new(), Vec::<(u64, u64)>::new());
            for row in rows {
                let goes = excess.take_own(&row)
                    || is_start && (row.clock_ms < from_ms || excess.take_oldest(&row));
                is_start &= goes;
                if goes && !is_start {
                    let run = runs.pop_if(|(_, last)| *last + 1 == row.first);
                    runs.push((run.map_or(row.first, |(first, _)| first), row.sequence));
                }
                dropped.extend(goes.then_some(row.sequence));
            }
            if !runs.is_empty() {
                let spans = blocking(move || {
                    runs.into_iter()
                        .map(|run| journal.span(run))
                        .collect::<Result<Option<Vec<_>>>>()
                });
                // Another server of the fleet is evicting them.
                let Some(spans) = spans.await? else { break };
                let change = AdminChange {
                    by: SERVER,
                    action: EVICT,
                    details: json!({"spans": spans}),
                    ..AdminChange::default()
                };
                self.stored(self.audit(change)).await?;
            }
            if !dropped.is_empty() {
                blocking(move || dropping.drop_audit(&dropped)).await?;
            }
        }
        Ok(())
    }

    /// The logs that are over their share of `budget` bytes, with how many entries each may keep.
    pub async fn oversized_logs(&self, budget: u64) -> Result<HashMap<String, u32>> {
        let Some(archive) = self.archive.clone() else { return Ok(HashMap::new()) };
        let sizes = blocking(move || archive.log_sizes()).await?;
        let share =
            fair_share(sizes.iter().map(|size| size.bytes).collect(), budget - budget / STEPS);
        let oversized = sizes.into_iter().filter(|size| size.bytes > share);
        Ok(oversized
            .map(|size| {
                (
                    size.log,
                    (share / size.bytes.div_ceil(size.entries.max(1)))
                        .try_into()
                        .unwrap_or(u32::MAX),
                )
            })
            .collect())
    }

    /// None if one of its ends is gone. It blocks.
    fn span(&self, (first, last): (u64, u64)) -> Result<Option<Span>> {
        let line = |sequence: u64| -> Result<Option<Span>> {
            let (lines, _) = self.audit_lines(sequence - 1, 1)?;
            let found = lines.first().map(|line| Span::of_line(line)).transpose();
            let found =
                found.map_err(|why| anyhow::anyhow!("the line of sequence {sequence} {why}"))?;
            Ok(found.filter(|found| found.first == sequence))
        };
        Ok(line(first)?.zip(line(last)?).map(|(start, end)| Span {
            first,
            previous: start.previous,
            ..end
        }))
    }
}

impl Excess {
    /// `sizes` are by owner. Administration has the empty one, and loses lines only from the start.
    fn of(mut sizes: HashMap<String, u64>, budget: u64) -> Self {
        let (total, administration) =
            (sizes.values().sum::<u64>(), sizes.remove("").unwrap_or_default());
        // Without a least share, the lines of long ago would leave a busy container next to nothing.
        let least = budget / (sizes.len() as u64).clamp(16, 1024);
        let share =
            fair_share(sizes.values().copied().collect(), budget.saturating_sub(administration))
                .max(least);
        let over = sizes.into_iter().filter(|(_, size)| *size > share && total > budget);
        let by_container: HashMap<_, _> = over.map(|(owner, size)| (owner, size - share)).collect();
        Self {
            oldest: (total - by_container.values().sum::<u64>()).saturating_sub(budget),
            by_container,
        }
    }

    fn take_own(&mut self, row: &AuditIndexRow) -> bool {
        let Some((owner, left)) = self.by_container.remove_entry(&row.owner) else { return false };
        self.by_container.extend((left > row.size).then(|| (owner, left - row.size)));
        true
    }

    fn take_oldest(&mut self, row: &AuditIndexRow) -> bool {
        let left = self.oldest;
        self.oldest = left.saturating_sub(row.size);
        left > 0
    }
}

fn audit_sizes(archive: &dyn Archive) -> Result<HashMap<String, u64>> {
    let (mut sizes, mut after) = (HashMap::new(), 0);
    loop {
        let rows = archive.audit_index(after)?;
        let Some(last) = rows.last() else { return Ok(sizes) };
        after = last.sequence;
        rows.into_iter().for_each(|row| *sizes.entry(row.owner).or_default() += row.size);
    }
}

/// The largest size to which all can be cut so that they fit `budget` together.
fn fair_share(mut sizes: Vec<u64>, mut budget: u64) -> u64 {
    sizes.sort_unstable();
    for (others, size) in (1..=sizes.len() as u64).rev().zip(sizes) {
        if size > budget / others {
            return budget / others;
        }
        budget -= size;
    }
    u64::MAX
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_containers_with_the_most_lose_lines_before_anyone_else() {
        let sizes = |sizes: &[(&str, u64)]| {
            sizes.iter().map(|(owner, size)| ((*owner).to_owned(), *size)).collect()
        };
        let excess = |all: &[(&str, u64)]| Excess::of(sizes(all), 1600);
        assert_eq!(excess(&[("", 100), ("quiet", 100), ("loud", 1400)]), Excess::default());
        assert_eq!(
            excess(&[("", 100), ("quiet", 100), ("loud", 5000), ("louder", 9000)]),
            Excess { by_container: sizes(&[("loud", 4300), ("louder", 8300)]), oldest: 0 }
        );
        assert_eq!(
            excess(&[("", 1600), ("loud", 5000)]),
            Excess { by_container: sizes(&[("loud", 4900)]), oldest: 100 }
        );
    }
}
