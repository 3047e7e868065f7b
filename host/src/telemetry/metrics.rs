//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};

use super::counts::{BOUNDS, Histogram};
use super::word;
use crate::approvals::ApprovalState;
use crate::gateway::Gateway;

#[derive(Default)]
struct Text {
    text: String,
    /// Of the family that is being written.
    name: &'static str,
}

pub fn metrics(gateway: &Gateway) -> String {
    let (mut out, tables) = (Text::default(), gateway.journal.counts.0.lock().clone());
    out.family("outbound_build_info", "gauge", "The version of the host.");
    out.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);

    out.family(
        "outbound_operations_total",
        "counter",
        "Settled entries of the history, and requests that were shed.",
    );
    for ((kind, state), count) in &tables.operations {
        out.sample("", &[("kind", &word(kind)), ("state", &word(state))], count);
    }
    out.family("outbound_problems_total", "counter", "Denials and failures, by their code.");
    tables.codes.0.iter().for_each(|(code, count)| out.sample("", &[("code", code)], count));
    out.family(
        "outbound_observed_denials_total",
        "counter",
        "Denials that observing guards would have made.",
    );
    tables.observed.0.iter().for_each(|(code, count)| out.sample("", &[("code", code)], count));

    out.family(
        "outbound_decision_duration_seconds",
        "histogram",
        "From a request's arrival until it was decided.",
    );
    out.histogram(&[], &tables.decisions);
    out.family(
        "outbound_response_duration_seconds",
        "histogram",
        "From a request's arrival until the head of its response.",
    );
    out.histogram(&[], &tables.responses);
    out.family(
        "outbound_handler_duration_seconds",
        "histogram",
        "A handler's turn at a request, with what it waited for.",
    );
    for (name, times) in &tables.handlers.0 {
        out.histogram(&[("handler", name)], times);
    }

    let containers = gateway.containers();
    let attached =
        containers.iter().filter(|container| container.attachments.load(Relaxed) > 0).count();
    let pending =
        gateway.approvals().iter().filter(|one| one.state == ApprovalState::Pending).count();
    let (connections, instances) = gateway.in_use();
    out.gauge("outbound_containers", "Containers on this host.", containers.len());
    out.gauge("outbound_attached_containers", "Those that have a network namespace.", attached);
    out.gauge("outbound_connections", "Open connections from containers.", connections);
    out.gauge("outbound_busy_instances", "Instances that are serving a request.", instances);
    out.gauge(
        "outbound_buffer_bytes",
        "Memory that is reserved for traffic.",
        gateway.budgets.memory.used(),
    );
    let usage = gateway.handler_memory.usage();
    out.gauge(
        "outbound_idle_instances",
        "Instances that are kept for reuse.",
        usage.idle_instances,
    );
    out.gauge("outbound_handler_memory_bytes", "What all instances count for.", usage.bytes);
    out.gauge("outbound_pending_approvals", "Requests that wait for a person.", pending);
    out.gauge(
        "outbound_history_backlog",
        "Entries that are not yet stored.",
        gateway.journal.backlog(),
    );
    out.gauge(
        "outbound_history_failing",
        "1 while the history cannot be written.",
        u8::from(gateway.journal.is_failing()),
    );
    out.gauge(
        "outbound_running_jobs",
        "Jobs that run, or wait for their turn.",
        gateway.jobs.count(),
    );
    if gateway.fleet.is_some() {
        out.gauge(
            "outbound_lease_held",
            "1 while this host of a fleet has its lease.",
            u8::from(gateway.has_lease()),
        );
    }
    if let Some(exporter) = &gateway.exporter {
        out.family(
            "outbound_otlp_entries_total",
            "counter",
            "Entries that a collector took, or that were given up.",
        );
        out.sample("", &[("outcome", "sent")], exporter.sent.load(Relaxed));
        out.sample("", &[("outcome", "dropped")], exporter.dropped.load(Relaxed));
    }
    out.process();
    out.text
}

impl Text {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.name = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escaped(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.name);
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample("", &[], value);
    }

    fn histogram(&mut self, labels: &[(&str, &str)], Histogram { buckets, micros }: &Histogram) {
        let bounds = BOUNDS.iter().map(|bound| (*bound as f64 / 1e6).to_string());
        let mut count = 0;
        for (bound, bucket) in bounds.chain(["+Inf".to_owned()]).zip(buckets) {
            count += bucket;
            self.sample("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.sample("_sum", labels, *micros as f64 / 1e6);
        self.sample("_count", labels, count);
    }

    fn process(&mut self) {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        self.family("process_cpu_seconds_total", "counter", "User and system time.");
        self.sample("", &[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        if let Some(kib) = resident.and_then(|kib| kib.parse::<u64>().ok()) {
            self.gauge("process_resident_memory_bytes", "Resident memory.", kib * 1024);
        }
        if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
            self.gauge("process_open_fds", "Open file descriptors.", open.count());
        }
    }
}
