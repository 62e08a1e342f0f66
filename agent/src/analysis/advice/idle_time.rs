//! Why a process leaves its GPU without kernels, from the samples of its wall time.
//!
//! Shares are of the time outside start-up, compilation and other pauses, which are no faults of a loop.

use warpmeter_proto::{CopyKind, GpuState};

use super::{Finding, Kind, Subject};
use crate::analysis::profile::{self, Framework, Leaf, Sample};
use crate::format::numbers::{bytes, duration, metric, whole_percent};
use crate::model::ratios::share;
use crate::model::snapshot::{Frame, Location, Observed, Process, StateSeconds};

/// A finding needs this share of the time, and this many seconds.
const MIN_SHARE: f64 = 0.15;
const MIN_SECONDS: f64 = 0.25;

struct Case<'a> {
    process: &'a Process,
    observed: &'a Observed,
    states: StateSeconds,
    samples: Vec<Sample<'a>>,
}

pub fn examine(process: &Process) -> Vec<Finding> {
    let observed = process.busiest_device().and_then(|usage| usage.observed.as_deref());
    let (Some(observed), Some(states)) = (observed, process.state_seconds()) else { return Vec::new() };
    if states.mostly_waits_for_requests() {
        return Vec::new();
    }
    let case = Case { process, observed, states, samples: profile::samples(process) };
    [host_bound, synchronization, pageable_copies, allocation].into_iter().filter_map(|rule| rule(&case)).collect()
}

/// Where most of the time between launches goes.
pub fn location_of_launch_gaps(process: &Process) -> Option<Location> {
    let is_gap = |sample: &Sample<'_>| matches!(sample.leaf, Leaf::Idle(GpuState::Launches));
    profile::heaviest_location(process, profile::samples(process).into_iter().filter(is_gap))
}

impl Case<'_> {
    /// A finding without its words, if `seconds` are enough for one. Its location is the heaviest line of those leaves.
    fn finding(&self, kind: Kind, title: &str, seconds: f64, is_at_fault: fn(&Leaf<'_>) -> bool) -> Option<Finding> {
        if seconds < MIN_SECONDS.max(MIN_SHARE * self.states.active()) {
            return None;
        }
        let samples = self.samples.iter().filter(|sample| is_at_fault(&sample.leaf)).copied();
        let location = profile::heaviest_location(self.process, samples);
        Some(Finding {
            kind,
            title: title.to_owned(),
            subject: Subject { location, ..Subject::of(self.process) },
            cause: None,
            seconds_at_stake: Some(seconds),
            share_at_stake: share(seconds, self.process.wall_seconds),
            evidence: String::new(),
            suggestion: String::new(),
        })
    }

    fn rate(&self, calls: Option<u64>) -> String {
        metric(calls.unwrap_or(0) as f64 / self.states.active())
    }

    fn has_frame(&self, sample: &Sample<'_>, is_wanted: impl Fn(&Frame) -> bool) -> bool {
        self.process.call_tree.as_ref().is_some_and(|tree| tree.frames_of(sample.stack).any(is_wanted))
    }

    /// The seconds of long gaps in which a frame of this package's folder was on the host's stack.
    fn starved_in(&self, folder: &str) -> f64 {
        let is_in_folder = |frame: &Frame| frame.file.as_deref().is_some_and(|file| file.contains(folder));
        let is_inside = |sample: &&Sample<'_>| is_starved(&sample.leaf) && self.has_frame(sample, is_in_folder);
        self.samples.iter().filter(is_inside).map(|sample| sample.seconds).sum()
    }
}

fn is_starved(leaf: &Leaf<'_>) -> bool {
    matches!(leaf, Leaf::Idle(GpuState::HostWork | GpuState::HostWait))
}

fn host_bound(case: &Case<'_>) -> Option<Finding> {
    let starved = case.states.starved();
    let finding = case.finding(Kind::HostBound, "GPU waits for the host", starved, is_starved)?;
    let (is_blocked, is_loading) =
        (case.states.host_wait > case.states.host_work, case.starved_in("/torch/utils/data/") > starved / 2.0);
    let suggestion = match (is_loading, is_blocked, Framework::of(case.process)) {
        (true, false, _) => "Load batches in other processes: DataLoader(..., num_workers=8, pin_memory=True).",
        (true, true, _) => {
            "Give the DataLoader more num_workers and persistent_workers=True, or make each sample cheaper: decode, \
            resize and tokenise the data once, ahead of time."
        }
        (false, true, _) => "Fetch the next input in another thread or process while the GPU works on this one.",
        (false, false, Framework::PyTorch) => {
            "Move that work into a DataLoader with num_workers, do it once before the loop, or do it on the GPU."
        }
        (false, false, Framework::Jax | Framework::CuPy) => {
            "Do that work once before the loop, in a thread that prefetches, or with arrays on the GPU."
        }
        (false, false, Framework::Cuda) => {
            "Prepare the next input while the GPU works on this one: launch first, and synchronise only afterwards, or \
            use other threads."
        }
    };
    let doing = match (is_loading, is_blocked) {
        (true, false) => "loads data itself",
        (true, true) => "waits for its data loader",
        (false, false) => "computes",
        (false, true) => "is blocked",
    };
    let evidence = format!(
        "In long gaps that recur, the GPU has no work for {} of the loop's time, while the host {doing}.",
        whole_percent(starved / case.states.active())
    );
    Some(Finding { evidence, suggestion: suggestion.to_owned(), ..finding })
}

fn synchronization(case: &Case<'_>) -> Option<Finding> {
    let (seconds, is_at_fault) =
        (case.states.synchronization, |leaf: &Leaf<'_>| matches!(leaf, Leaf::Idle(GpuState::Synchronization)));
    let finding = case.finding(Kind::Synchronization, "Frequent waits drain the GPU", seconds, is_at_fault)?;
    let suggestion = match Framework::of(case.process) {
        Framework::PyTorch => {
            "Keep values on the GPU, and read them once in many steps. .item(), .cpu(), .tolist(), print(tensor), \
            `if tensor` and boolean masks all wait."
        }
        Framework::Jax => "Keep values on the GPU. float(), np.asarray(), print() and block_until_ready() all wait.",
        Framework::CuPy => "Keep values on the GPU. float(), .get(), .item(), print() and `if array` all wait.",
        Framework::Cuda => {
            "Remove cudaDeviceSynchronize and small cudaMemcpy calls from the loop. A stream keeps its kernels in order."
        }
    };
    // JAX waits for a copy by a callback, which is not counted as a wait.
    let read_backs = case.observed.copies[CopyKind::PinnedFromDevice].count;
    let evidence = format!(
        "It waits for the GPU {} times a second, and after each wait the GPU has nothing queued.",
        case.rate(case.process.waits.max(Some(read_backs)))
    );
    Some(Finding { evidence, suggestion: suggestion.to_owned(), ..finding })
}

fn pageable_copies(case: &Case<'_>) -> Option<Finding> {
    let seconds = case.observed.pageable_part_of(case.process.time?.copies);
    let is_at_fault = |leaf: &Leaf<'_>| matches!(leaf, Leaf::Copies);
    let finding = case.finding(Kind::PageableCopies, "Copies of pageable memory", seconds, is_at_fault)?;
    let [to, from] =
        [CopyKind::PageableToDevice, CopyKind::PageableFromDevice].map(|it| case.observed.copies[it].bytes);
    let suggestion = match (Framework::of(case.process), to >= from) {
        (Framework::PyTorch, true) => {
            "Use DataLoader(..., pin_memory=True), or tensor.pin_memory() once before the loop, with \
            .to(device, non_blocking=True)."
        }
        (Framework::PyTorch, false) => {
            "Keep the result on the GPU, or copy_(..., non_blocking=True) it into a tensor made once with pin_memory=True."
        }
        (Framework::Jax, _) => "Keep the arrays on the GPU, or jax.device_put() the next batch from another thread.",
        (Framework::CuPy, _) => {
            "Make the host's array once with cupyx.empty_pinned(), and use .set() or .get(out=...)."
        }
        (Framework::Cuda, _) => {
            "Allocate the host's buffer once with cudaMallocHost, and copy with cudaMemcpyAsync in a stream of its own."
        }
    };
    let evidence = format!(
        "It copies {} to the GPU and {} from it in memory that is not pinned, which blocks the host for {}.",
        bytes(to as f64),
        bytes(from as f64),
        duration(case.observed.pageable_seconds)
    );
    Some(Finding { evidence, suggestion: suggestion.to_owned(), ..finding })
}

fn allocation(case: &Case<'_>) -> Option<Finding> {
    let (seconds, is_at_fault) =
        (case.states.allocation, |leaf: &Leaf<'_>| matches!(leaf, Leaf::Idle(GpuState::Allocation)));
    let mut finding = case.finding(Kind::Allocation, "Memory allocated in the loop", seconds, is_at_fault)?;
    // The allocations that follow may take longer, but they only refill the cache that this line has emptied.
    let empties_cache = |frame: &Frame| frame.function.as_deref() == Some("empty_cache");
    let emptying = case.samples.iter().filter(|it| is_at_fault(&it.leaf) && case.has_frame(it, empties_cache));
    if let Some(location) = profile::heaviest_location(case.process, emptying.copied()) {
        finding.subject.location = Some(location);
    }
    let suggestion = match Framework::of(case.process) {
        Framework::PyTorch => {
            "Remove torch.cuda.empty_cache() from the loop. If memory is nearly full, PyTorch frees its cache itself: set \
            PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use a smaller batch."
        }
        Framework::Jax => "Leave XLA_PYTHON_CLIENT_ALLOCATOR unset, so that JAX reuses its memory.",
        Framework::CuPy => "Keep CuPy's memory pool, and remove free_all_blocks() from the loop.",
        Framework::Cuda => "Allocate the buffers once before the loop, or use cudaMallocAsync and cudaFreeAsync.",
    };
    let evidence = format!(
        "It asks the driver to allocate or free memory {} times a second. Freeing also waits for the GPU.",
        case.rate(case.process.allocations)
    );
    Some(Finding { evidence, suggestion: suggestion.to_owned(), ..finding })
}
