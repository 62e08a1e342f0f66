//! Arithmetic that runs on a slower unit than it could. One choice of a type or a size slows many kernels, so each
//! rule adds up its process's kernels.
//!
//! At stake for `no_tensor_cores` is the kernels' time, less what they would take at the 16-bit tensor peak, and for
//! `unaligned_matmul` less what they would take at their own type's. On a card of unknown peak it is their whole time.
//! For `double_precision` it is the time that the fp64 FLOPs need at the fp64 peak, less that at the fp32 peak.

use warpmeter_proto::{Element, FlopType, Flops, OperationKind};

use super::{Finding, Kind, Subject, min_seconds_at_stake};
use crate::analysis::profile::Framework;
use crate::format::numbers::{counted, duration, grouped, metric, whole_percent};
use crate::model::peaks::Peaks;
use crate::model::ratios::{ratio, share};
use crate::model::snapshot::{DeviceUse, Kernel, LibraryCalls, Process, Snapshot};

/// With fewer FLOPs for each byte of its operands, a product waits for memory whichever unit runs it.
const MIN_FLOPS_PER_BYTE: f64 = 32.0;
/// A smaller call is mostly its own start.
const MIN_FLOPS_PER_CALL: f64 = 1e8;
/// A product that reaches this share of the tensor cores' peak has found a fast kernel, aligned or not.
const FAST_PEAK_SHARE: f64 = 0.4;
/// A kernel that reaches this share of the fp64 peak spends all its time in fp64 work, such as division and `exp`.
const BUSY_FP64_SHARE: f64 = 0.3;
/// From this compute capability on, every GPU has tensor cores.
const FIRST_WITH_TF32: u32 = 80;

/// A kernel whose FLOPs and time are known.
struct Case<'a> {
    kernel: &'a Kernel,
    flops: Flops,
    /// The GPU time of the launches that `flops` are of.
    seconds: f64,
    peaks: Option<&'a Peaks>,
}

impl<'a> Case<'a> {
    fn of(process: &'a Process, kernel: &'a Kernel) -> Option<Self> {
        // A lone timed launch may have waited for its code to load.
        if kernel.timed_launches < 2 {
            return None;
        }
        let peaks = DeviceUse::peaks_of(&process.devices, &kernel.device);
        Some(Self { kernel, flops: kernel.totals.flops?, seconds: kernel.work().covered_seconds()?, peaks })
    }

    /// Its library calls, if they are large enough for arithmetic to set their pace.
    fn large_calls(&self) -> Option<&'a LibraryCalls> {
        let (calls, flops) = (self.kernel.calls.as_ref()?, self.flops.total());
        let is_large = ratio(flops, self.kernel.totals.requested_bytes?)? >= MIN_FLOPS_PER_BYTE
            && ratio(flops, calls.launches as f64)? >= MIN_FLOPS_PER_CALL;
        is_large.then_some(calls)
    }

    fn peak(&self, kind: FlopType) -> Option<f64> {
        self.peaks?.rate(kind)
    }

    /// The time that all its FLOPs would take at the peak of `kind`, or 0 if that is unknown.
    fn ideal_seconds(&self, kind: FlopType) -> f64 {
        self.peak(kind).map_or(0.0, |peak| self.flops.total() / peak)
    }

    fn operation(&self) -> &str {
        self.kernel.operation.as_deref().unwrap_or_default()
    }
}

/// The kernels that a rule applies to.
struct Faults<'a> {
    /// The one with the most at stake.
    worst: Case<'a>,
    kernels: u64,
    seconds: f64,
    seconds_at_stake: f64,
}

impl<'a> Faults<'a> {
    /// `at_stake` gives what mending a kernel could win, or `None` if the rule does not apply to it.
    fn of(process: &'a Process, at_stake: impl Fn(&Case<'a>) -> Option<f64>) -> Option<Self> {
        let cases = process.kernels.iter().filter_map(|kernel| Case::of(process, kernel));
        let faults = cases.filter_map(|case| Some((at_stake(&case).filter(|seconds| *seconds > 0.0)?, case)));
        let faults = Vec::from_iter(faults);
        let seconds_at_stake = faults.iter().map(|(seconds, _)| seconds).sum();
        if seconds_at_stake < min_seconds_at_stake(process)? {
            return None;
        }
        let (kernels, seconds) = (faults.len() as u64, faults.iter().map(|(_, case)| case.seconds).sum());
        let (_, worst) = faults.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Self { worst, kernels, seconds, seconds_at_stake })
    }

    /// As `1.20 s in 3 kernels`.
    fn extent(&self) -> String {
        format!("{} in {}", duration(self.seconds), counted(self.kernels, "kernel", "kernels"))
    }

    /// The worst one's operation and rate, and the peak of `kind` if that is known.
    fn comparison(&self, kind: FlopType) -> String {
        let rate = metric(self.worst.kernel.flops_per_second.unwrap_or(0.0));
        let peak = self.worst.peak(kind).map(|peak| format!(", where the peak of {} is {}", kind.name(), metric(peak)));
        format!("{} runs at {rate}FLOP/s{}", self.worst.operation(), peak.unwrap_or_default())
    }

    fn finding(&self, process: &Process, kind: Kind, title: &str, evidence: String, suggestion: String) -> Finding {
        Finding {
            kind,
            title: title.to_owned(),
            subject: Subject::of_kernel(process, self.worst.kernel),
            cause: None,
            seconds_at_stake: Some(self.seconds_at_stake),
            share_at_stake: process.totals.gpu_time_seconds.and_then(|whole| share(self.seconds_at_stake, whole)),
            evidence,
            suggestion,
        }
    }
}

pub fn no_tensor_cores(snapshot: &Snapshot, process: &Process) -> Option<Finding> {
    use OperationKind::{Convolution, ConvolutionDataGradient, ConvolutionFilterGradient, Gemm};
    let faults = Faults::of(process, |case| {
        let calls = case.large_calls()?;
        let device = snapshot.devices.iter().find(|device| *device.uuid == *case.kernel.device);
        let has_tensor_cores = case.peak(FlopType::TensorFp16).is_some()
            || device.and_then(|device| device.compute_capability) >= Some(FIRST_WITH_TF32);
        let kinds = [Gemm, Convolution, ConvolutionDataGradient, ConvolutionFilterGradient];
        let applies = kinds.into_iter().any(|kind| calls.are(kind))
            && calls.take(Element::Fp32)
            && case.flops[FlopType::Fp32] > 0.0
            && has_tensor_cores;
        applies.then_some(case.seconds - case.ideal_seconds(FlopType::TensorFp16))
    })?;
    let worst = &faults.worst;
    let lacks_bf16 = worst.peaks.is_some() && worst.peak(FlopType::TensorBf16).is_none();
    let half = if lacks_bf16 { FlopType::TensorFp16 } else { FlopType::TensorBf16 };
    let how = match (Framework::of(process), lacks_bf16) {
        (Framework::PyTorch, true) => "Compute in fp16, as torch.autocast does. This GPU has neither TF32 nor bf16.",
        (_, true) => "Compute in fp16. This GPU has neither TF32 nor bf16.",
        (Framework::PyTorch, false) => {
            "Compute in bf16, as torch.autocast does, or allow TF32: torch.set_float32_matmul_precision(\"high\") and \
            torch.backends.cudnn.allow_tf32 = True."
        }
        (Framework::Jax, false) => {
            "Use jnp.bfloat16, or allow TF32: leave precision= and jax_default_matmul_precision at their defaults."
        }
        (Framework::CuPy, false) => "Use float16 arrays, or allow TF32 with CUPY_TF32=1 in the environment.",
        (Framework::Cuda, false) => {
            "Compute in bf16, or allow TF32: CUBLAS_TF32_TENSOR_OP_MATH or CUBLAS_COMPUTE_32F_FAST_TF32 in cuBLAS, and \
            no CUDNN_FMA_MATH in cuDNN."
        }
    };
    let suggestion = format!("{how} That rounds the inputs, so check the results.");
    let evidence = format!(
        "Large fp32 products or convolutions take {}, outside the tensor cores: {}.",
        faults.extent(),
        faults.comparison(half)
    );
    Some(faults.finding(process, Kind::NoTensorCores, "Tensor cores unused", evidence, suggestion))
}

/// The tensor type that these calls could run in, whichever they did.
fn tensor_type(calls: &LibraryCalls, flops: &Flops) -> Option<FlopType> {
    // Whether fp32 may be rounded to TF32 is the program's choice.
    if flops[FlopType::TensorTf32] > 0.0 {
        return Some(FlopType::TensorTf32);
    }
    let types = [
        (Element::Fp16, FlopType::TensorFp16),
        (Element::Bf16, FlopType::TensorBf16),
        (Element::Fp8, FlopType::TensorFp8),
        (Element::Int8, FlopType::TensorInt8),
    ];
    types.into_iter().find(|(input, _)| calls.take(*input)).map(|(_, kind)| kind)
}

pub fn unaligned_matmul(process: &Process) -> Option<Finding> {
    let faults = Faults::of(process, |case| {
        let calls = case.large_calls()?;
        let ideal = case.ideal_seconds(tensor_type(calls, &case.flops)?);
        let applies =
            calls.are(OperationKind::Gemm) && calls.unaligned_size.is_some() && ideal < FAST_PEAK_SHARE * case.seconds;
        applies.then_some(case.seconds - ideal)
    })?;
    let calls = faults.worst.kernel.calls.as_ref()?;
    let (size, kind) = (calls.unaligned_size?, tensor_type(calls, &faults.worst.flops)?);
    let evidence = format!(
        "A size or stride of {} keeps rows from starting at multiples of 16 bytes, which the fast kernels need. Such \
        products take {}: {}.",
        grouped(size),
        faults.extent(),
        faults.comparison(kind)
    );
    let suggestion = format!(
        "Pad that size, such as a vocabulary or a hidden width, to a multiple of 64: {}. If it is a stride, make the \
        tensor contiguous or pad its rows.",
        grouped(size.checked_next_multiple_of(64)?)
    );
    Some(faults.finding(process, Kind::UnalignedMatmul, "Unaligned matrix product", evidence, suggestion))
}

pub fn double_precision(process: &Process) -> Option<Finding> {
    // What fp32 would save of the time that the fp64 units need at their peak. Where tensor cores do fp64 as fast as the
    // others do fp32, that is nothing.
    let faults = Faults::of(process, |case| {
        let (fp64, fp32) = (case.peak(FlopType::Fp64)?, case.peak(FlopType::Fp32)?);
        let (scalar, tensor) = (case.flops[FlopType::Fp64], case.flops[FlopType::TensorFp64]);
        let in_fp64 = scalar / fp64 + tensor / case.peak(FlopType::TensorFp64).unwrap_or(fp64);
        let saved = 1.0 - ratio((scalar + tensor) / fp32, in_fp64)?;
        let is_bound_by_them = in_fp64 >= BUSY_FP64_SHARE * case.seconds;
        Some(saved * if is_bound_by_them { case.seconds } else { in_fp64 })
    })?;
    let worst = &faults.worst;
    let of_flops = share(worst.flops[FlopType::Fp64] + worst.flops[FlopType::TensorFp64], worst.flops.total())?;
    let evidence = format!(
        "It spends {} with fp64 arithmetic, which is {} of this one's FLOPs. This GPU does fp32 {:.0} times as fast.",
        faults.extent(),
        whole_percent(of_flops),
        worst.peak(FlopType::Fp32)? / worst.peak(FlopType::Fp64)?
    );
    let source = match Framework::of(process) {
        Framework::PyTorch => "torch.from_numpy() keeps NumPy's float64, so call .float() on its result.",
        Framework::Jax => "Leave jax_enable_x64 off, or make the arrays with dtype=jnp.float32.",
        Framework::CuPy => "NumPy and CuPy make float64 arrays unless they are given dtype=cupy.float32.",
        Framework::Cuda => "A literal such as 0.5, without its f, makes the whole expression double.",
    };
    let suggestion = format!("Use float32 where its precision will do. {source}");
    Some(faults.finding(process, Kind::DoublePrecision, "Time in double precision", evidence, suggestion))
}
