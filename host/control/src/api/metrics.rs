//! `/metrics`, in Prometheus's text format.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use outbound_proxy::history::counts::{BOUNDS, Histogram, Labelled};
use outbound_store::ApprovalState;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use crate::server::Server;
use crate::telemetry::json_name;

/// The registry adds `_total` to the name of a counter, `_info` to that of an `Info`, and a full stop
/// to each help text.
pub fn metrics(server: &Server) -> String {
    let services = &server.services;
    let (mut out, tables) = (Registry::default(), services.journal.counts.0.lock().clone());
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    out.register("outbound_build", "The version of the server", Info::new(version));

    let operations = tables.operations.iter().map(|((kind, state), count)| {
        (vec![("kind", json_name(kind)), ("state", json_name(state))], ConstCounter::new(*count))
    });
    out.register(
        "outbound_operations",
        "Finished operations, and requests that were rejected because of load",
        Series(operations.collect()),
    );
    out.register(
        "outbound_problems",
        "Denials and failures, by their code",
        Series::by("code", tables.codes, ConstCounter::new),
    );
    out.register(
        "outbound_observed_denials",
        "Denials that observing guards would have made",
        Series::by("code", tables.observed, ConstCounter::new),
    );

    out.register(
        "outbound_decision_duration_seconds",
        "Time from a request's arrival until it was allowed or denied",
        Durations(tables.decisions),
    );
    out.register(
        "outbound_response_duration_seconds",
        "Time from a request's arrival until its response headers",
        Durations(tables.responses),
    );
    out.register(
        "outbound_handler_duration_seconds",
        "Time that a handler spent on a request, including waiting",
        Series::by("handler", tables.handlers, Durations),
    );

    let containers = server.registry.containers.all();
    let attached = containers.iter().filter(|container| container.is_attached()).count();
    let pending =
        services.approvals.all().iter().filter(|one| one.state == ApprovalState::Pending).count();
    let usage = services.handler_memory.usage();
    let mut gauge = |name, help, value: usize| out.register(name, help, ConstGauge::new(value));
    gauge("outbound_containers", "Containers on this server", containers.len());
    gauge(
        "outbound_attached_containers",
        "Containers with an attached network namespace",
        attached,
    );
    gauge(
        "outbound_connections",
        "Open connections from containers",
        services.budgets.clients.used(),
    );
    gauge(
        "outbound_busy_instances",
        "Handler instances that are serving a request",
        usage.busy_instances,
    );
    gauge(
        "outbound_buffer_bytes",
        "Memory that is reserved for traffic",
        services.budgets.memory.used(),
    );
    gauge(
        "outbound_idle_instances",
        "Handler instances that are kept for reuse",
        usage.idle_instances,
    );
    gauge(
        "outbound_handler_memory_bytes",
        "Memory that is charged to all handler instances",
        usage.bytes,
    );
    gauge("outbound_pending_approvals", "Requests that are waiting for approval", pending);
    gauge(
        "outbound_history_backlog",
        "History entries that are not yet stored",
        services.journal.backlog() as usize,
    );
    gauge(
        "outbound_history_failing",
        "1 while the history cannot be written",
        usize::from(services.journal.is_failing()),
    );
    gauge("outbound_running_jobs", "Jobs that are running or queued", server.jobs.count());
    if server.fleet.is_some() {
        gauge(
            "outbound_lease_held",
            "1 while this server holds its lease in the fleet",
            usize::from(services.lease.is_held()),
        );
    }
    if let Some(exporter) = &server.exporter {
        let outcomes =
            [("sent", &exporter.sent), ("dropped", &exporter.dropped)].map(|(outcome, count)| {
                (vec![("outcome", outcome.to_owned())], ConstCounter::new(count.load(Relaxed)))
            });
        out.register(
            "outbound_otlp_entries",
            "Entries that were sent to the collector or dropped",
            Series(outcomes.into()),
        );
    }
    register_process(&mut out);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &out).expect("writing to a string cannot fail");
    // The library writes this bound with an exponent, which Prometheus 2 would store as a new series.
    text.replace(r#"le="2.5e-05""#, r#"le="0.000025""#)
}

fn register_process(out: &mut Registry) {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    out.register("process_cpu_seconds", "User and system time", ConstCounter::new(seconds));
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    if let Some(kib) = resident.and_then(|kib| kib.parse::<u64>().ok()) {
        out.register(
            "process_resident_memory_bytes",
            "Resident memory",
            ConstGauge::new(kib * 1024),
        );
    }
    if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
        out.register("process_open_fds", "Open file descriptors", ConstGauge::new(open.count()));
    }
}

/// The series of one metric, each with its labels.
#[derive(Debug)]
struct Series<M>(Vec<(Vec<(&'static str, String)>, M)>);

impl<M> Series<M> {
    fn by<T>(label: &'static str, table: Labelled<T>, metric: impl Fn(T) -> M) -> Self {
        Self(
            table.0.into_iter().map(|(name, value)| (vec![(label, name)], metric(value))).collect(),
        )
    }
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Series<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

/// A histogram of microseconds, reported in seconds.
#[derive(Debug)]
struct Durations(Histogram);

impl TypedMetric for Durations {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Histogram { buckets, micros } = self.0;
        let bounds = BOUNDS.iter().map(|bound| *bound as f64 / 1e6).chain([f64::INFINITY]);
        let (sum, count) = (micros as f64 / 1e6, buckets.iter().sum());
        encoder.encode_histogram::<NoLabelSet>(
            sum,
            count,
            &Vec::from_iter(bounds.zip(buckets)),
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
