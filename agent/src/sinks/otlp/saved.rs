//! Samples as the handover file holds them. Each set of attributes is stored once.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::sample::{Aggregation, Attributes, Sample};
use crate::model::catalogue;

/// The metric's name, the index of the attributes, the aggregation, the start, the time and the value.
type SavedSample = (String, usize, Aggregation, u64, u64, f64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedSamples {
    attributes: Vec<String>,
    lists: Vec<Vec<SavedSample>>,
}

impl SavedSamples {
    /// Gauges are left out. They would double the file, and hold no count.
    pub fn new<'a>(lists: impl Iterator<Item: Iterator<Item = &'a Sample>>) -> Self {
        let (mut indices, mut attributes) = (HashMap::<&Attributes, usize>::new(), Vec::new());
        let mut save = |sample: &'a Sample| {
            let index = *indices.entry(&sample.attributes).or_insert_with(|| {
                attributes.push(BASE64.encode(&sample.attributes));
                attributes.len() - 1
            });
            let Sample { metric, aggregation, start_unix_nanos, unix_nanos, value, .. } = *sample;
            (metric.name.to_owned(), index, aggregation, start_unix_nanos, unix_nanos, value)
        };
        let is_count = |sample: &&Sample| sample.aggregation != Aggregation::Level && sample.value.is_finite();
        let lists = lists.map(|list| list.filter(is_count).map(&mut save).collect()).collect();
        Self { attributes, lists }
    }

    /// Samples of a metric that this version lacks are left out.
    pub fn into_lists(self) -> Vec<Vec<Sample>> {
        let metrics = catalogue::sections().into_iter().flat_map(|(_, metrics)| metrics);
        let metrics: HashMap<_, _> = metrics.map(|metric| (metric.name, metric)).collect();
        let decode = |text| BASE64.decode(text).ok().map(Attributes::from);
        let attributes = Vec::from_iter(self.attributes.into_iter().map(decode));
        let restore = |(name, index, aggregation, start_unix_nanos, unix_nanos, value): SavedSample| {
            let (metric, attributes) = (*metrics.get(&*name)?, attributes.get(index)?.clone()?);
            Some(Sample { metric, attributes, aggregation, start_unix_nanos, unix_nanos, value })
        };
        self.lists.into_iter().map(|list| list.into_iter().filter_map(restore).collect()).collect()
    }
}
