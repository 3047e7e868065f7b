//! Keeps the audit log and the containers' logs within their budgets, by trimming the largest users first.

use std::collections::HashMap;

use anyhow::Result;
use outbound_store::archive::{Archive, AuditIndexRow};
use outbound_store::audit::{AuditSpan, EVICT};
use serde_json::json;

use super::{AdminChange, Journal, SERVER};

/// A budget is checked each time that `1 / CHECKS_PER_BUDGET` of it has been written.
pub const CHECKS_PER_BUDGET: u64 = 32;

/// The bytes that remain to be removed from the audit log.
#[derive(Debug, Default, PartialEq)]
struct Excess {
    by_container: HashMap<String, u64>,
    /// The excess that remains once every container is within its share. It is removed from the start of the log.
    oldest: u64,
}

impl Journal {
    /// Drops audit log lines that are too old or over the budget.
    pub async fn trim_audit(&self) -> Result<()> {
        let (Some(archive), Some(config)) = (self.archive.clone(), self.audit) else {
            return Ok(());
        };
        let budget = u64::from(config.keep_mb.get()) << 20;

        let mut excess =
            Excess::of(audit_sizes(&*archive).await?, budget - budget / CHECKS_PER_BUDGET);
        let from_ms =
            self.clock.now_ms().saturating_sub(u64::from(config.keep_days.get()) * 86_400_000);
        let (mut after, mut is_start) = (0, true);
        while is_start || !excess.by_container.is_empty() {
            let rows = archive.audit_index(after).await?;
            let Some(last) = rows.last() else { break };
            after = last.sequence;
            let (mut dropped, mut runs) = (Vec::new(), Vec::<(u64, u64)>::new());
            for row in rows {
                let is_dropped = excess.take_own(&row)
                    || is_start && (row.clock_ms < from_ms || excess.take_oldest(&row));
                is_start &= is_dropped;
                if is_dropped && !is_start {
                    let run = runs.pop_if(|(_, last)| *last + 1 == row.first);
                    runs.push((run.map_or(row.first, |(first, _)| first), row.sequence));
                }
                dropped.extend(is_dropped.then_some(row.sequence));
            }
            if !runs.is_empty() {
                let mut spans = Vec::new();
                for run in runs {
                    // Another server of the fleet is evicting them.
                    let Some(span) = self.span(run).await? else { return Ok(()) };
                    spans.push(span);
                }
                let change = AdminChange {
                    by: SERVER,
                    action: EVICT,
                    details: json!({"spans": spans}),
                    ..AdminChange::default()
                };
                self.stored(self.audit(change)).await?;
            }
            if !dropped.is_empty() {
                archive.drop_audit(dropped).await?;
            }
        }
        Ok(())
    }

    /// The logs that are over their share of `budget` bytes, with how many entries each may keep.
    pub async fn oversized_logs(&self, budget: u64) -> Result<HashMap<String, u32>> {
        let Some(archive) = self.archive.clone() else { return Ok(HashMap::new()) };
        let sizes = archive.log_sizes().await?;
        let share = fair_share(
            sizes.iter().map(|size| size.bytes).collect(),
            budget - budget / CHECKS_PER_BUDGET,
        );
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

    /// Returns `None` if the first or last line has already been dropped.
    async fn span(&self, (first, last): (u64, u64)) -> Result<Option<AuditSpan>> {
        let ends = self.span_of_line(first).await?.zip(self.span_of_line(last).await?);
        Ok(ends.map(|(start, end)| AuditSpan { first, previous: start.previous, ..end }))
    }

    async fn span_of_line(&self, sequence: u64) -> Result<Option<AuditSpan>> {
        let (lines, _) = self.audit_lines(sequence - 1, 1).await?;
        let found = lines.first().map(|line| AuditSpan::of_line(line)).transpose();
        let found =
            found.map_err(|why| anyhow::anyhow!("the line of sequence {sequence} {why}"))?;
        Ok(found.filter(|found| found.first == sequence))
    }
}

impl Excess {
    /// `sizes` is keyed by owner. Administrative lines have the empty owner, and are dropped only oldest first.
    fn of(mut sizes: HashMap<String, u64>, budget: u64) -> Self {
        let (total, administration) =
            (sizes.values().sum::<u64>(), sizes.remove("").unwrap_or_default());
        // Without a minimum share, old lines would leave almost no room for a busy container.
        let min_share = budget / (sizes.len() as u64).clamp(16, 1024);
        let share =
            fair_share(sizes.values().copied().collect(), budget.saturating_sub(administration))
                .max(min_share);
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

async fn audit_sizes(archive: &dyn Archive) -> Result<HashMap<String, u64>> {
    let (mut sizes, mut after) = (HashMap::new(), 0);
    loop {
        let rows = archive.audit_index(after).await?;
        let Some(last) = rows.last() else { return Ok(sizes) };
        after = last.sequence;
        rows.into_iter().for_each(|row| *sizes.entry(row.owner).or_default() += row.size);
    }
}

/// The largest cap on each size that makes their total fit in `budget`.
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
