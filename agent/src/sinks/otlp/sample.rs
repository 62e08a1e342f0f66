//! A point as it is sent.

use std::sync::Arc;

use crate::model::metric::Metric;

/// As they stand in a point's message.
pub type Attributes = Arc<[u8]>;
/// Names a series.
pub type Key = (&'static str, Attributes);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn key(&self) -> Key {
        (self.metric.name, self.attributes.clone())
    }
}
