//! Estimated totals over the launches of a shape, a kernel or a process, as a report has them.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use warpmeter_proto::{Counter, Flops, PerCounter};

use super::flops::ByFlopType;
use super::ratios::{CounterRatios, WeightedMean, share, unless_sliver};

pub const SECTOR_BYTES: f64 = 32.0;

/// An `_error` is one standard error. In JSON, each of `counts` is a field with its counter's name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub launches: u64,
    pub gpu_time_seconds: Option<f64>,
    pub gpu_time_seconds_error: Option<f64>,
    /// The part of that error which is the timers' systematic one. The rest, in quadrature, comes from sampling.
    pub gpu_time_seconds_bias: Option<f64>,
    #[serde(flatten, deserialize_with = "counts_by_name")]
    pub counts: PerCounter<Option<u64>>,
    pub warp_instructions_error: Option<f64>,
    pub occupancy: Option<f64>,
    pub coalescence: Option<f64>,
    pub branch_divergence: Option<f64>,
    /// Those of the launches for which they are known. Library calls give them for a kernel, and not for its shapes.
    #[serde(deserialize_with = "flops_by_name")]
    pub flops: Option<Flops>,
    /// The bytes of `sectors`, or of library calls' operands.
    pub requested_bytes: Option<f64>,
}

impl CounterRatios for Totals {
    fn count(&self, counter: Counter) -> Option<f64> {
        self.counts[counter].map(|count| count as f64)
    }
}

impl Totals {
    /// Fills in the fields that follow from `counts`.
    #[must_use]
    pub fn with_ratios(self) -> Self {
        Self { coalescence: self.coalescence(), branch_divergence: self.branch_divergence(), ..self }
    }

    /// For a process: leaves out the ratios that would describe only a sliver of it. `occupancy_seconds` is the GPU
    /// time of its kernels that have an occupancy.
    #[must_use]
    pub fn without_slivers(self, coverage: Option<f64>, occupancy_seconds: f64) -> Self {
        Self {
            occupancy: unless_sliver(
                self.occupancy,
                self.gpu_time_seconds.and_then(|all| share(occupancy_seconds, all)),
            ),
            coalescence: unless_sliver(self.coalescence, coverage),
            branch_divergence: unless_sliver(self.branch_divergence, coverage),
            ..self
        }
    }

    /// The error of the GPU time without its bias, which cancels when two runs or ranks are compared.
    pub fn time_sampling_error(&self) -> Option<f64> {
        let (error, bias) = (self.gpu_time_seconds_error?, self.gpu_time_seconds_bias.unwrap_or(0.0));
        Some(((error - bias) * (error + bias)).max(0.0).sqrt())
    }

    #[must_use]
    pub fn with_time_errors(self, sampling: Option<f64>, bias: Option<f64>) -> Self {
        let error = sampling.map(|sampling| sampling.hypot(bias.unwrap_or(0.0)));
        Self { gpu_time_seconds_error: error, gpu_time_seconds_bias: bias, ..self }
    }

    /// Multiplies the GPU time and its errors.
    pub fn scale_time(&mut self, factor: f64) {
        for seconds in [&mut self.gpu_time_seconds, &mut self.gpu_time_seconds_error, &mut self.gpu_time_seconds_bias] {
            *seconds = seconds.map(|seconds| seconds * factor);
        }
    }

    pub fn forget_time(&mut self) {
        (self.gpu_time_seconds, self.gpu_time_seconds_error, self.gpu_time_seconds_bias) = (None, None, None);
    }

    pub fn has_counts(&self) -> bool {
        self.counts[Counter::PRIMARY].is_some()
    }

    /// The totals of `launches` of these launches, each taken at the mean.
    pub fn part(&self, launches: u64) -> Self {
        let factor = share(launches as f64, self.launches as f64).unwrap_or(0.0);
        let scale = |amount: Option<f64>| amount.map(|amount| amount * factor);
        let mut part = Self {
            launches,
            counts: PerCounter::from_fn(|counter| scale(self.count(counter)).map(|count| count.round() as u64)),
            warp_instructions_error: scale(self.warp_instructions_error),
            flops: self.flops.map(|flops| flops * factor),
            requested_bytes: scale(self.requested_bytes),
            ..*self
        };
        part.scale_time(factor);
        part
    }

    /// Adds up each field over the parts that have it. Sampling errors add in quadrature, as those of independent
    /// estimates do, and biases add plainly.
    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let count = |counter| parts.clone().filter_map(|it| it.counts[counter]).reduce(u64::saturating_add);
        let error = |field: fn(&Self) -> Option<f64>| parts.clone().filter_map(field).reduce(f64::hypot);
        let sum = Self {
            launches: parts.clone().map(|it| it.launches).fold(0, u64::saturating_add),
            gpu_time_seconds: parts.clone().filter_map(|it| it.gpu_time_seconds).reduce(|a, b| a + b),
            counts: PerCounter::from_fn(count),
            warp_instructions_error: error(|it| it.warp_instructions_error),
            occupancy: WeightedMean::of(parts.clone().map(|it| (it.occupancy, it.gpu_time_seconds))).value(),
            flops: parts.clone().filter_map(|it| it.flops).reduce(|a, b| a + b),
            requested_bytes: parts.clone().filter_map(|it| it.requested_bytes).reduce(|a, b| a + b),
            ..Self::default()
        };
        let bias = parts.clone().filter_map(|it| it.gpu_time_seconds_bias).reduce(|a, b| a + b);
        sum.with_time_errors(error(Self::time_sampling_error), bias).with_ratios()
    }
}

/// Written out, so that each error stays next to its value.
impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            launches,
            gpu_time_seconds,
            gpu_time_seconds_error,
            gpu_time_seconds_bias,
            counts,
            warp_instructions_error,
            occupancy,
            coalescence,
            branch_divergence,
            flops,
            requested_bytes,
        } = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("launches", launches)?;
        map.serialize_entry("gpu_time_seconds", gpu_time_seconds)?;
        map.serialize_entry("gpu_time_seconds_error", gpu_time_seconds_error)?;
        map.serialize_entry("gpu_time_seconds_bias", gpu_time_seconds_bias)?;
        for counter in Counter::ALL {
            map.serialize_entry(counter.info().name, &counts[counter])?;
            if counter == Counter::WarpInstructions {
                map.serialize_entry("warp_instructions_error", warp_instructions_error)?;
            }
        }
        map.serialize_entry("occupancy", occupancy)?;
        map.serialize_entry("coalescence", coalescence)?;
        map.serialize_entry("branch_divergence", branch_divergence)?;
        map.serialize_entry("flops", &flops.map(|flops| ByFlopType(flops.0)))?;
        map.serialize_entry("requested_bytes", requested_bytes)?;
        map.end()
    }
}

fn flops_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Flops>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|ByFlopType(amounts)| Flops(amounts)))
}

/// Picks the counters out of an object's fields. One that an older version did not write is unknown.
fn counts_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PerCounter<Option<u64>>, D::Error> {
    struct Fields;

    impl<'de> Visitor<'de> for Fields {
        type Value = PerCounter<Option<u64>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut counts = PerCounter::default();
            while let Some(name) = map.next_key::<String>()? {
                match Counter::ALL.into_iter().find(|counter| counter.info().name == name) {
                    Some(counter) => counts[counter] = map.next_value()?,
                    None => _ = map.next_value::<IgnoredAny>()?,
                }
            }
            Ok(counts)
        }
    }

    deserializer.deserialize_map(Fields)
}
