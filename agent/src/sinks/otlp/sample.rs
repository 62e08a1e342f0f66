//! A point as it is sent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::metric::Metric;

/// As they stand in a point's message.
pub type Attributes = Arc<[u8]>;
/// Names a series.
pub type Key = (&'static str, Attributes);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregation {
    /// A gauge, or an amount that may go down.
    Level,
    Cumulative,
    Delta,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub metric: &'static Metric,
    pub attributes: Attributes,
    pub aggregation: Aggregation,
    pub start_unix_nanos: u64,
    pub unix_nanos: u64,
    pub value: f64,
}

impl Sample {
    /// A sample of 0 to go before this one, so that `rate` and `increase` count this one too. Back ends keep times in
    /// milliseconds, so it is at least one earlier.
    pub fn zero_at(&self, unix_nanos: u64) -> Self {
        Self { unix_nanos: unix_nanos.min(self.unix_nanos.saturating_sub(1_000_000)), value: 0.0, ..self.clone() }
    }

    pub fn key(&self) -> Key {
        (self.metric.name, self.attributes.clone())
    }
}
