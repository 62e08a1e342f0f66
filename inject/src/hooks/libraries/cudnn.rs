//! cuDNN's backend API: the calls that build a plan, and the one that executes it.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::wrappers::{Arguments, Binding, Forward};
use super::{Function, Library, Variant, cudnn_legacy};
use crate::calls::cudnn::names::{attribute, data, value_type};
use crate::calls::cudnn::{Descriptors, Execution, Handle, MAX_VALUES, Values};
use crate::calls::{Description, LibraryCall, Work};
use crate::hooks::call::start_runtime;
use crate::launch::{hook_cost, library_call};
use crate::runtime::{self, Runtime};

pub const LIBRARY: Library = Library {
    name: "libcudnn",
    versions: 8..=9,
    getters: &[c"cudnnGetTensorNdDescriptor", c"cudnnGetFilterNdDescriptor"],
    find,
};

type Handler = unsafe fn(&Binding, Arguments<'_>, &Forward<'_>) -> i32;

#[rustfmt::skip]
const FUNCTIONS: &[(&str, &[&str], Handler)] = &[
    ("cudnnBackendCreateDescriptor", &["descriptorType", "descriptor"], create),
    ("cudnnBackendDestroyDescriptor", &["descriptor"], destroy),
    ("cudnnBackendSetAttribute", &["descriptor", "attributeName", "attributeType", "elementCount", "arrayOfElements"], set),
    ("cudnnBackendGetAttribute", &["descriptor", "attributeName", "attributeType", "requestedElementCount", "elementCount", "arrayOfElements"], get),
    ("cudnnBackendExecute", &["handle", "executionPlan", "variantPack"], execute),
    ("cudnnConvolutionForward", &["handle", "alpha", "xDesc", "x", "wDesc", "w", "convDesc", "algo", "workSpace", "workSpaceSizeInBytes", "beta", "yDesc", "y"], cudnn_legacy::convolution),
    ("cudnnConvolutionBiasActivationForward", &["handle", "alpha1", "xDesc", "x", "wDesc", "w", "convDesc", "algo", "workSpace", "workSpaceSizeInBytes", "alpha2", "zDesc", "z", "biasDesc", "bias", "activationDesc", "yDesc", "y"], cudnn_legacy::convolution),
    ("cudnnConvolutionBackwardData", &["handle", "alpha", "wDesc", "w", "dyDesc", "dy", "convDesc", "algo", "workSpace", "workSpaceSizeInBytes", "beta", "dxDesc", "dx"], cudnn_legacy::convolution),
    ("cudnnConvolutionBackwardFilter", &["handle", "alpha", "xDesc", "x", "dyDesc", "dy", "convDesc", "algo", "workSpace", "workSpaceSizeInBytes", "beta", "dwDesc", "dw"], cudnn_legacy::convolution),
    ("cudnnBatchNormalizationForwardInference", &["handle", "mode", "alpha", "beta", "xDesc", "x", "yDesc", "y", "bnScaleBiasMeanVarDesc", "bnScale", "bnBias", "estimatedMean", "estimatedVariance", "epsilon"], cudnn_legacy::normalization),
    ("cudnnBatchNormalizationForwardTraining", &["handle", "mode", "alpha", "beta", "xDesc", "x", "yDesc", "y", "bnScaleBiasMeanVarDesc", "bnScale", "bnBias", "exponentialAverageFactor", "resultRunningMean", "resultRunningVariance", "epsilon", "resultSaveMean", "resultSaveInvVariance"], cudnn_legacy::normalization),
    ("cudnnBatchNormalizationForwardTrainingEx", &["handle", "mode", "bnOps", "alpha", "beta", "xDesc", "xData", "zDesc", "zData", "yDesc", "yData", "bnScaleBiasMeanVarDesc", "bnScale", "bnBias", "exponentialAverageFactor", "resultRunningMean", "resultRunningVariance", "epsilon", "resultSaveMean", "resultSaveInvVariance", "activationDesc", "workspace", "workSpaceSizeInBytes", "reserveSpace", "reserveSpaceSizeInBytes"], cudnn_legacy::normalization),
    ("cudnnBatchNormalizationBackward", &["handle", "mode", "alphaDataDiff", "betaDataDiff", "alphaParamDiff", "betaParamDiff", "xDesc", "x", "dyDesc", "dy", "dxDesc", "dx", "dBnScaleBiasDesc", "bnScale", "dBnScaleResult", "dBnBiasResult", "epsilon", "savedMean", "savedInvVariance"], cudnn_legacy::normalization),
    ("cudnnBatchNormalizationBackwardEx", &["handle", "mode", "bnOps", "alphaDataDiff", "betaDataDiff", "alphaParamDiff", "betaParamDiff", "xDesc", "xData", "yDesc", "yData", "dyDesc", "dyData", "dzDesc", "dzData", "dxDesc", "dxData", "dBnScaleBiasDesc", "bnScaleData", "bnBiasData", "dBnScaleData", "dBnBiasData", "epsilon", "savedMean", "savedInvVariance", "activationDesc", "workSpace", "workSpaceSizeInBytes", "reserveSpace", "reserveSpaceSizeInBytes"], cudnn_legacy::normalization),
];

fn find(name: &str) -> Option<Function> {
    let (_, parameters, handler) = FUNCTIONS.iter().find(|(it, ..)| *it == name)?;
    let variant = cudnn_legacy::Variant::of(parameters).map_or(Variant::Only, Variant::Legacy);
    Some(Function { parameters, handler: *handler, variant })
}

thread_local! {
    /// The descriptor that this thread made last, if it was not mirrored then. It is destroyed right after its execution.
    static UNMIRRORED: Cell<Handle> = const { Cell::new(0) };
}

/// A program may build its plans before it first uses the driver.
#[inline(never)]
fn mirror(change: impl FnOnce(&Descriptors)) {
    if !Runtime::is_off() {
        runtime::guard(|_| {
            if let Some(runtime) = start_runtime() {
                change(&runtime.cudnn);
            }
        });
    }
}

/// # Safety
/// The arguments are those of the function, as for the other handlers.
#[unsafe(link_section = ".text.hot")]
unsafe fn create(_: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    hook_cost::count_other_call();
    let (status, kind) = (forward.call(), arguments.int(0));
    if status == 0 {
        // SAFETY: the call succeeded, so it wrote the handle.
        let handle = unsafe { *(arguments.word(1) as *const Handle) };
        let is_mirrored = Descriptors::mirrors_kind(kind);
        UNMIRRORED.set(if is_mirrored { 0 } else { handle });
        if is_mirrored {
            mirror(|it| it.created(handle, kind));
        }
    }
    status
}

/// It is forgotten first, since another thread may get its address at once.
#[unsafe(link_section = ".text.hot")]
fn destroy(_: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    hook_cost::count_other_call();
    let was_left_out = UNMIRRORED.replace(0) == arguments.word(0);
    if !was_left_out || Runtime::active().is_some_and(|it| it.cudnn.has_packs()) {
        mirror(|it| it.destroyed(arguments.word(0)));
    }
    forward.call()
}

#[unsafe(link_section = ".text.hot")]
unsafe fn set(_: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    hook_cost::count_other_call();
    let (status, name) = (forward.call(), arguments.int(1));
    if status == 0 && Runtime::active().is_none_or(|it| it.cudnn.mirrors_setting(name)) {
        mirror(|it| {
            // SAFETY: the call succeeded, so it read so many values of this type.
            let values = unsafe { values(name, arguments.int(2), arguments.word(3), arguments.word(4)) };
            it.set(arguments.word(0), name, values.unwrap_or(Values::Numbers(Vec::new())));
        });
    }
    status
}

unsafe fn get(_: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    let (status, name) = (forward.call(), arguments.int(1));
    if status == 0 && Descriptors::mirrors_getting(name) {
        // SAFETY: the call succeeded, so unless the pointer is null it wrote how many values there are.
        let count = unsafe { (arguments.word(4) as *const usize).as_ref() }
            .copied()
            .unwrap_or(usize::MAX)
            .min(arguments.word(3));
        mirror(|it| {
            // SAFETY: the array has room for as many as were requested.
            if let Some(values) = unsafe { values(name, arguments.int(2), count, arguments.word(5)) } {
                it.got(arguments.word(0), values);
            }
        });
    }
    status
}

/// `None` for a type that does not matter here.
///
/// # Safety
/// Unless `array` is null, it has `count` values of this `cudnnBackendAttributeType_t`.
unsafe fn values(name: i32, kind: i32, count: usize, array: usize) -> Option<Values> {
    /// The program's array need not be aligned.
    unsafe fn read<T>(array: usize, count: usize) -> impl Iterator<Item = T> {
        // SAFETY: the promise above.
        (0..count).map(move |index| unsafe { (array as *const T).add(index).read_unaligned() })
    }
    let is_text = kind == value_type::CHAR && name == attribute::EXECUTION_PLAN_JSON_REPRESENTATION;
    if array == 0 || count == 0 || count > if is_text { isize::MAX as usize } else { MAX_VALUES } {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        Some(match kind {
            value_type::BACKEND_DESCRIPTOR => Values::Descriptors(read(array, count).collect()),
            value_type::INT64 | value_type::VOID_PTR => Values::Numbers(read(array, count).collect()),
            value_type::BOOLEAN => Values::Numbers(read::<u8>(array, count).map(i64::from).collect()),
            value_type::DATA_TYPE | value_type::POINTWISE_MODE => {
                Values::Numbers(read::<i32>(array, count).map(i64::from).collect())
            }
            _ if is_text => {
                let (text, mut hasher) = (std::slice::from_raw_parts(array as *const u8, count), DefaultHasher::new());
                text.strip_suffix(&[0]).unwrap_or(text).hash(&mut hasher);
                Values::Serialized(hasher.finish())
            }
            _ => return None,
        })
    }
}

#[unsafe(link_section = ".text.hot")]
unsafe fn execute(_: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    let (plan, pack) = (arguments.word(1), arguments.word(2));
    let read = || {
        if let Some(expected) = Runtime::active()?.cudnn.cached_work(plan) {
            return Some(Call { plan, pack, expected, needs_scalars: false });
        }
        let Execution { work, needs_scalars, .. } = execution(plan, pack, NO_SCALARS)?;
        Some(Call { plan, pack, expected: work, needs_scalars })
    };
    library_call::run(|| forward.call(), read)
}

/// Gives the scalar at an address, which has a `cudnnDataType_t`.
type ScalarReader<'a> = &'a dyn Fn(usize, i32) -> Option<f64>;

/// The addresses of scalars are not followed until the library has accepted them.
const NO_SCALARS: ScalarReader<'static> = &|_, _| None;

#[inline(never)]
fn execution(plan: Handle, pack: Handle, read: ScalarReader<'_>) -> Option<Execution> {
    let mut execution = None;
    mirror(|it| execution = it.execution(plan, pack, read));
    execution
}

#[derive(Clone, Copy)]
struct Call {
    plan: Handle,
    pack: Handle,
    expected: Work,
    needs_scalars: bool,
}

impl LibraryCall for Call {
    fn work(&self) -> Option<Work> {
        Some(self.expected)
    }

    fn work_done(&self, expected: Work) -> Work {
        if !self.needs_scalars {
            return expected;
        }
        // SAFETY: the library has just executed the plan.
        let read = |address, data_type| unsafe { scalar_at(address, data_type) };
        execution(self.plan, self.pack, &read).map_or(expected, |it| it.work)
    }

    fn describe(&self) -> Option<Description> {
        Some(execution(self.plan, self.pack, NO_SCALARS)?.description)
    }
}

/// # Safety
/// A plan has just been executed that takes a scalar of this `cudnnDataType_t` by value, from this address on the host.
unsafe fn scalar_at(address: usize, data_type: i32) -> Option<f64> {
    // SAFETY: the caller's promise.
    unsafe {
        match data_type {
            _ if address == 0 => None,
            data::FLOAT => Some((address as *const f32).read_unaligned().into()),
            data::INT32 => Some((address as *const i32).read_unaligned().into()),
            data::INT64 => Some((address as *const i64).read_unaligned() as f64),
            _ => None,
        }
    }
}
