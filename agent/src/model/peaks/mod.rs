//! The most that a GPU can do in a second, by its product's name.
//!
//! Compute capability does not fix the peak, and neither does part of a name: an L40S is twice as fast as an L40. So
//! only a whole name matches, and any other card has no peak.

mod products;

use serde::{Deserialize, Serialize};
use warpmeter_proto::{FlopType, Flops};

use self::products::{PRODUCTS, Product};
use super::flops::ByFlopType;
use super::ratios::ratio;

/// A kernel may have this share of its FLOPs in types without a peak, and still get a share of the others'.
const MAX_UNRATED_SHARE: f64 = 0.01;
/// Each issues one warp's instruction in a cycle.
const SCHEDULERS_PER_SM: f64 = 4.0;
/// A kernel that fills this share of the issue slots saturates them.
const SATURATING_SHARE: f64 = 0.8;

/// A figure is `None` if the card lacks that unit, or NVIDIA publishes no rate for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peaks {
    /// Dense, at the boost clock, and with fp32 accumulation where that is slower.
    pub flops_per_second: ByFlopType<Option<f64>>,
    /// `None` for a MIG instance, whose share of the memory does not follow from its SMs.
    pub memory_bytes_per_second: Option<f64>,
    /// What its SMs can issue at the boost clock.
    pub warp_instructions_per_second: Option<f64>,
}

impl Peaks {
    /// From CUDA's name for a device, and its number of SMs, or 0 if that is unknown.
    pub fn of(name: &str, sms: u32) -> Option<Self> {
        let name = name.strip_prefix("NVIDIA ").unwrap_or(name);
        let (card, is_instance) = name.split_once(" MIG ").map_or((name, false), |(card, _)| (card, true));
        let product = PRODUCTS.iter().find(|product| product.names.contains(&card))?;
        if !is_instance {
            return Some(Self::of_part(product, 1.0));
        }
        if sms == 0 || sms > product.sms {
            return None;
        }
        Some(Self { memory_bytes_per_second: None, ..Self::of_part(product, f64::from(sms) / f64::from(product.sms)) })
    }

    fn of_part(product: &Product, part: f64) -> Self {
        let scaled = |figure: f64, unit: f64| if figure > 0.0 { Some(figure * unit * part) } else { None };
        // The peak of fp32 has a fused multiply-add, which is two FLOPs, in each lane and cycle.
        let sm_teracycles = product.teraflops[FlopType::Fp32 as usize] / (2.0 * product.fp32_lanes);
        Self {
            flops_per_second: ByFlopType(product.teraflops.map(|teraflops| scaled(teraflops, 1e12))),
            memory_bytes_per_second: scaled(product.gigabytes_per_second, 1e9),
            warp_instructions_per_second: scaled(SCHEDULERS_PER_SM * sm_teracycles, 1e12),
        }
    }

    pub fn rate(&self, kind: FlopType) -> Option<f64> {
        self.flops_per_second.0[kind as usize].filter(|rate| *rate > 0.0)
    }

    /// Whether a kernel of these totals has the SMs issue an instruction in nearly every cycle.
    pub fn are_issue_slots_saturated(&self, warp_instructions: Option<u64>, gpu_seconds: Option<f64>) -> bool {
        let used = || ratio(warp_instructions? as f64, gpu_seconds? * self.warp_instructions_per_second?);
        used().is_some_and(|used| used >= SATURATING_SHARE)
    }

    /// The time that these FLOPs would take, one type after another. `None` if too many have no peak.
    pub fn seconds(&self, flops: &Flops) -> Option<f64> {
        let unrated: f64 =
            FlopType::ALL.into_iter().filter(|kind| self.rate(*kind).is_none()).map(|it| flops[it]).sum();
        if unrated <= MAX_UNRATED_SHARE * flops.total() { Some(self.seconds_of(flops, |_| true)) } else { None }
    }

    /// The time that the tensor cores would take for their part of these FLOPs.
    pub fn tensor_seconds(&self, flops: &Flops) -> f64 {
        self.seconds_of(flops, FlopType::is_tensor)
    }

    fn seconds_of(&self, flops: &Flops, is_wanted: fn(FlopType) -> bool) -> f64 {
        let wanted = FlopType::ALL.into_iter().filter(|kind| is_wanted(*kind));
        wanted.filter_map(|kind| Some(flops[kind] / self.rate(kind)?)).fold(0.0, |sum, seconds| sum + seconds)
    }
}
