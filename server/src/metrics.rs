//! What `/metrics` reports.

use std::sync::atomic::Ordering;
use std::time::Instant;

use marginalia_database::{Engine, Sampling};
use marginalia_workers::Traffic;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// The label that tells the two doors apart.
pub type Door = [(&'static str, &'static str); 1];
pub const HTTP: Door = [("protocol", "http")];
pub const POSTGRES: Door = [("protocol", "postgres")];

pub struct Metrics {
    connections: Family<Door, Gauge>,
    seconds: Family<Door, Histogram>,
    errors: Family<Door, Counter>,
    unconverged: Family<Door, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0001, 4.0, 12));
        let (connections, errors, unconverged) = Default::default();
        Metrics { connections, seconds: Family::new_with_constructor(seconds), errors, unconverged }
    }

    pub fn connections(&self, door: Door) -> Gauge {
        self.connections.get_or_create_owned(&door)
    }

    pub fn answered(&self, door: Door, started: Instant, sampling: Option<&Sampling>) {
        self.seconds.get_or_create(&door).observe(started.elapsed().as_secs_f64());
        // A counter is reported from 0, so that a rate over it sees its first step.
        self.errors.get_or_create(&door).inc_by(0);
        self.unconverged.get_or_create(&door).inc_by(sampling.is_some_and(|sampling| !sampling.converged).into());
    }

    pub fn failed(&self, door: Door) {
        self.errors.get_or_create(&door).inc();
    }

    pub fn report(&self, engine: &Engine) -> String {
        let mut registry = Registry::with_prefix("marginalia");
        registry.register("connections", "Open connections", self.connections.clone());
        registry.register("answer_seconds", "Time from a request to the start of its answer", self.seconds.clone());
        registry.register("errors", "Requests that were refused or failed", self.errors.clone());
        registry.register("unconverged_answers", "Answers given before they had converged", self.unconverged.clone());
        let (workers, engine) = (engine.workers(), engine.statistics());
        registry.register("workers_up", "Workers that answer", ConstGauge::new(workers.up() as i64));
        let Traffic { sent, received } = &workers.traffic;
        for (name, help, bytes) in [
            ("kept_worlds_bytes", "Memory that kept worlds take", engine.kept_worlds_bytes),
            ("chunk_bytes", "Memory that the tables' chunks take", engine.chunk_bytes),
        ] {
            registry.register(name, help, ConstGauge::new(bytes as i64));
        }
        for (name, help, count) in [
            ("cells_grounded", "Cells whose factors were grounded", engine.cells_grounded),
            ("components_sampled", "Batches of worlds that were drawn, for each component", engine.components_sampled),
            ("rows_evaluated", "Rows that operators over worlds have read", engine.rows_evaluated),
            ("worker_sent_bytes", "The jobs that workers were sent", sent.load(Ordering::Relaxed)),
            ("worker_received_bytes", "Their replies, uncompressed", received.load(Ordering::Relaxed)),
        ] {
            registry.register(name, help, ConstCounter::new(count));
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to memory cannot fail");
        text
    }
}
