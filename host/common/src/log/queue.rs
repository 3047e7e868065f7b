//! The queue of log lines waiting to be written, with its rate and size limits.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use serde_json::json;
use tracing::Level;

use super::format::{Fields, is_json};

/// Bytes per second for one source: a container, or the server itself.
const SOURCE_RATE: u32 = 128 << 10;
/// Bytes per second for all sources together.
const TOTAL_RATE: u32 = 1 << 20;
/// A source may write this many seconds' worth of bytes at once.
const BURST: Duration = Duration::from_secs(8);
const MAX_QUEUED: usize = 8 << 20;
/// The second half of the queue and of the total burst is reserved for the server's own lines, and for containers that
/// are at most this far ahead of their rate.
const QUIET_THRESHOLD: Duration = Duration::from_millis(100);
pub(super) const REPORT_EVERY: Duration = Duration::from_secs(1);
/// The most containers that one report of dropped lines names.
const MAX_REPORTED_CONTAINERS: usize = 16;

pub(super) struct Queue {
    lines: VecDeque<String>,
    bytes: usize,
    total: Bucket,
    /// The sources that have logged recently, by container ID. The server's own key is empty.
    sources: HashMap<String, LogSource>,
    /// Dropped lines that will be reported without their source.
    dropped: u64,
    next_report: Instant,
}

struct LogSource {
    bucket: Bucket,
    dropped: u64,
}

/// A leaky bucket: the time at which all bytes so far would have been written at the permitted rate.
struct Bucket(Instant);

impl Bucket {
    fn ahead(&self, now: Instant) -> Duration {
        self.0.saturating_duration_since(now)
    }

    fn add(&mut self, bytes: usize, rate: u32, now: Instant) {
        self.0 = self.0.max(now) + Duration::from_secs(bytes as u64) / rate;
    }
}

impl Queue {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            lines: VecDeque::new(),
            bytes: 0,
            total: Bucket(now),
            sources: HashMap::new(),
            dropped: 0,
            next_report: now + REPORT_EVERY,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn push(&mut self, container: Option<&str>, line: String, now: Instant) {
        self.report_if_due(now);
        let name = container.unwrap_or_default().to_owned();
        let source =
            self.sources.entry(name).or_insert(LogSource { bucket: Bucket(now), dropped: 0 });
        let ahead = source.bucket.ahead(now);
        let part = if container.is_none() || ahead <= QUIET_THRESHOLD { 1 } else { 2 };
        if ahead >= BURST
            || self.total.ahead(now) >= BURST / part
            || self.bytes >= MAX_QUEUED / part as usize
        {
            source.dropped += 1;
            return;
        }
        source.bucket.add(line.len(), SOURCE_RATE, now);
        self.total.add(line.len(), TOTAL_RATE, now);
        self.append(line);
    }

    pub(super) fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }

    pub(super) fn report_if_due(&mut self, now: Instant) {
        if now >= self.next_report {
            self.report(now);
        }
    }

    /// Logs how many lines were dropped. While the queue is half full or more, it only adds up the counts.
    pub(super) fn report(&mut self, now: Instant) {
        self.next_report = now + REPORT_EVERY;
        let has_room = self.bytes < MAX_QUEUED / 2;
        let mut reports = Vec::new();
        self.sources.retain(|name, source| {
            match std::mem::take(&mut source.dropped) {
                count @ 1..
                    if has_room && !name.is_empty() && reports.len() < MAX_REPORTED_CONTAINERS =>
                {
                    let message = format!("dropped {count} log lines of the container {name}");
                    // In the text format, the message already names the container.
                    let container = is_json().then_some(name);
                    reports.push(
                        json!({"message": message, "container": container, "dropped": count}),
                    );
                }
                count => self.dropped += count,
            }
            source.bucket.0 > now
        });
        if has_room && let count @ 1.. = std::mem::take(&mut self.dropped) {
            reports
                .push(json!({"message": format!("dropped {count} log lines"), "dropped": count}));
        }
        for report in reports {
            self.append(Fields(report).line(Level::WARN));
        }
    }

    fn append(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(queue: &mut Queue, container: &str, now: Instant) {
        (0..2000).for_each(|_| queue.push(Some(container), "x".repeat(1024), now));
    }

    /// Returns the number of lines that `flood` wrote, and all other lines.
    fn read(queue: &mut Queue) -> (usize, Vec<String>) {
        let lines = std::iter::from_fn(|| queue.pop());
        let (floods, others): (Vec<_>, _) = lines.partition(|line| line.starts_with('x'));
        (floods.len(), others)
    }

    #[test]
    fn a_container_is_rate_limited_and_dropped_lines_are_counted() {
        let start = Instant::now();
        let mut queue = Queue::new(start);
        flood(&mut queue, "noisy", start);
        assert_eq!(read(&mut queue), (1024, vec![]));
        flood(&mut queue, "noisy", start + REPORT_EVERY);
        let report = "outbound: dropped 976 log lines of the container noisy\n";
        assert_eq!(read(&mut queue), (128, vec![report.to_owned()]));
        queue.report(start + 2 * BURST);
        assert!(queue.sources.is_empty());
    }

    #[test]
    fn many_floods_are_bounded_together_and_leave_room_for_a_quiet_container() {
        let now = Instant::now();
        let mut queue = Queue::new(now);
        let mut written = 0;
        for number in 0..100 {
            flood(&mut queue, &number.to_string(), now);
            written += read(&mut queue).0;
        }
        queue.push(Some("quiet"), "quiet".into(), now);
        queue.push(None, "own".into(), now);
        assert_eq!(read(&mut queue).1, ["quiet", "own"]);
        assert!((4096..8192).contains(&written), "{written}");
    }

    #[test]
    fn unread_lines_are_bounded_and_each_is_written_or_counted() {
        let start = Instant::now();
        let mut queue = Queue::new(start);
        for round in 0..400 {
            flood(&mut queue, &round.to_string(), start + BURST * round);
        }
        assert!(queue.bytes <= MAX_QUEUED + 1024 && queue.sources.len() == 1);
        let (written, mut reports) = read(&mut queue);
        queue.report(start + BURST * 400);
        reports.extend(read(&mut queue).1);
        let count = |report: &String| report.split(' ').nth(2).unwrap().parse::<usize>().unwrap();
        assert_eq!(written + reports.iter().map(count).sum::<usize>(), 400 * 2000);
    }
}
