//! Gives a twin the attributes and the cache preference that the program has set on its original.

use std::sync::atomic::Ordering::Relaxed;

use super::Twin;
use crate::driver::{self, FunctionAttribute};
use crate::registry::{Gpu, Kernel};

/// What the program may have set on the original.
const MIRRORED: [FunctionAttribute; 8] = [
    FunctionAttribute::SharedMemoryMode,
    FunctionAttribute::MaxDynamicSharedBytes,
    FunctionAttribute::SharedCarveout,
    FunctionAttribute::NonPortableCluster,
    FunctionAttribute::ClusterWidth,
    FunctionAttribute::ClusterHeight,
    FunctionAttribute::ClusterDepth,
    FunctionAttribute::ClusterScheduling,
];

/// What a twin still lacks. Finding that out never waits, unlike [`Changes::apply`].
pub(super) struct Changes<'a> {
    twin: &'a Twin,
    attributes: Vec<(FunctionAttribute, i32)>,
    cache_preference: Option<i32>,
}

impl<'a> Changes<'a> {
    pub fn of(twin: &'a Twin, original: &Kernel, gpu: &Gpu) -> Self {
        let if_different = |attribute| {
            let value = original.function.attribute(attribute).ok()?;
            if twin.function.attribute(attribute) == Ok(value) { None } else { Some((attribute, value)) }
        };
        let attributes = MIRRORED.into_iter().filter_map(if_different).collect();
        let cache_preference = original.cache_preference(gpu).filter(|it| *it != twin.cache_preference.load(Relaxed));
        Self { twin, attributes, cache_preference }
    }

    pub fn is_empty(&self) -> bool {
        self.attributes.is_empty() && self.cache_preference.is_none()
    }

    /// The caller must be [alone](crate::quiesce::Quiesce::try_alone), or the process quiescent.
    pub fn apply(self) -> driver::Result<()> {
        for (attribute, value) in self.attributes {
            self.twin.function.set_attribute(attribute, value)?;
        }
        if let Some(preference) = self.cache_preference {
            self.twin.function.set_cache_preference(preference)?;
            self.twin.cache_preference.store(preference, Relaxed);
        }
        Ok(())
    }
}
