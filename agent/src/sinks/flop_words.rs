//! FLOPs in words, for the text report, the HTML page and `top`.

use warpmeter_proto::{FlopType, Flops};

use crate::format::names::kernel_label;
use crate::format::numbers::{at_most, metric, percent, show, whole_percent};
use crate::model::ratios::share;
use crate::model::snapshot::{DeviceUse, Kernel, Process, Snapshot, Unmeasured};

/// The types that are named, of those with this share of the FLOPs.
const TOP_TYPES: usize = 3;
const MIN_TYPE_SHARE: f64 = 0.005;

/// A process's figures, each with its name. None if none of its FLOPs are known.
pub fn figures(process: &Process) -> Vec<(&'static str, String)> {
    let (rates, Some(flops)) = (&process.flop_rates, process.totals.flops) else { return Vec::new() };
    let bounded = |value, format| at_most(rates.flops_are_upper_bound, value, format);
    let mut figures = vec![
        ("FLOP/s", bounded(rates.flops_per_second, metric)),
        ("tensor utilisation", bounded(rates.tensor_utilization, percent)),
        ("FLOP coverage", show(rates.flops_coverage, percent)),
        ("FLOPs", bounded(Some(flops.total()), metric)),
    ];
    figures.extend(by_type(&flops).map(|types| ("by type", types)));
    figures
}

/// As `tensor_bf16 97%, fp32 3%`.
pub fn by_type(flops: &Flops) -> Option<String> {
    let shares = FlopType::ALL.into_iter().filter_map(|kind| Some((kind, share(flops[kind], flops.total())?)));
    let mut shares = Vec::from_iter(shares.filter(|(_, share)| *share >= MIN_TYPE_SHARE));
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let words = shares.iter().take(TOP_TYPES).map(|(kind, share)| format!("{} {}", kind.name(), whole_percent(*share)));
    words.reduce(|list, next| format!("{list}, {next}"))
}

pub fn kernel_rate(kernel: &Kernel) -> String {
    at_most(kernel.flops_are_upper_bound(), kernel.flops_per_second, metric)
}

pub fn peak_share(kernel: &Kernel, format: fn(f64) -> String) -> String {
    at_most(kernel.flops_are_upper_bound(), kernel.peak_share, format)
}

pub fn label(kernel: &Kernel, width: usize) -> String {
    kernel_label(kernel.operation.as_deref(), &kernel.name, width)
}

/// Why a process's figures are marked, or missing.
pub(super) fn gaps(process: &Process) -> Vec<String> {
    let (rates, mut lines) = (&process.flop_rates, Vec::new());
    if process.totals.flops.is_none() {
        return lines;
    }
    if process.kernels.iter().any(Kernel::flops_are_upper_bound) {
        lines
            .push("  <= marks an upper bound: masks or lengths on the GPU may have spared some of those FLOPs.".into());
    }
    let lacks_peaks = |kernel: &Kernel| DeviceUse::peaks_of(&process.devices, &kernel.device).is_none();
    if let (None, Some(coverage)) = (rates.flops_per_second, rates.flops_coverage) {
        lines.push(format!("  FLOP/s is left out: FLOPs are known for only {} of the GPU time.", percent(coverage)));
    } else if rates.tensor_utilization.is_none() && process.kernels.iter().any(lacks_peaks) {
        lines.push("  There is no share of a peak for a GPU that is not in warpmeter's table of peaks.".into());
    }
    lines
}

/// What NVML says of the tensor cores of a process's GPUs, for lack of its own counts.
pub(super) fn device_estimate(snapshot: &Snapshot, process: &Unmeasured) -> Option<String> {
    let used = process.devices.iter().filter(|usage| !usage.graphics);
    let devices = used.map(|usage| snapshot.devices.iter().find(|device| device.uuid == usage.device));
    let shares: Vec<f64> = devices.map(|device| device?.activity.tensor_utilization).collect::<Option<_>>()?;
    let mean = share(shares.iter().sum(), shares.len() as f64)?;
    Some(format!("  Its tensor utilisation is about {}, by NVML's estimate for the whole GPU.", whole_percent(mean)))
}
