//! This process's figures for Prometheus.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::protocol::BatchAnswer;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    answers: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    rows: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        let (answers, rows) = (Family::default(), Family::default());
        let seconds = Family::new_with_constructor(histogram);
        let mut registry = Registry::with_prefix("tollbook");
        registry.register("http_requests", "Answers by route and status", answers.clone());
        registry.register("http_request_duration_seconds", "Time to an answer's headers", seconds.clone());
        registry.register("pushed_requests", "Rows of batches by outcome", rows.clone());
        Self { registry, answers, seconds, rows }
    }
}

impl Metrics {
    pub fn count_answer(&self, route: &str, status: u16, took: Duration) {
        self.answers.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
        self.seconds.get_or_create(&[("route", route.into())]).observe(took.as_secs_f64());
    }

    pub fn count_batch(&self, answer: &BatchAnswer) {
        for (outcome, rows) in [
            ("accepted", answer.accepted),
            ("corrected", answer.corrected),
            ("duplicate", answer.duplicates),
            ("rejected", answer.rejected.len() as u64),
        ] {
            self.rows.get_or_create(&[("outcome", outcome.into())]).inc_by(rows);
        }
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("strings take any write");
        text
    }
}
