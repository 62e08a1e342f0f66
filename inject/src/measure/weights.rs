//! The weighted sums behind each shape's record in the region.

use std::collections::HashMap;
use std::sync::Mutex;

use warpmeter_proto::{Samples, ShapeId};

use crate::policy::WeightedSamples;
use crate::shm::Region;
use crate::sys::lock;

/// They go by the record's id, since a kernel that is unloaded and loaded again gets its old records back.
#[derive(Default)]
pub struct Weights(Mutex<HashMap<ShapeId, Box<WeightedSamples>>>);

impl Weights {
    pub(super) fn update(&self, region: &Region, shape: ShapeId, add: impl FnOnce(&mut WeightedSamples, &mut Samples)) {
        let mut shapes = lock(&self.0);
        region.update_samples(shape, |samples| add(shapes.entry(shape).or_default(), samples));
    }
}
