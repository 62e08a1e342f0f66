//! The convolutions and batch normalisations of cuDNN's older API, whose descriptors have getters.

use warpmeter_proto::{Element, OperationKind};

use super::Variant::Legacy;
use super::wrappers::{Arguments, Binding, Forward};
use crate::calls::convolution::Convolution;
use crate::calls::cudnn::element_of;
use crate::calls::normalization::{Normalization, Pass};
use crate::calls::{Description, LibraryCall, Work};
use crate::launch::library_call;

/// `CUDNN_DIM_MAX`
const MAX_EXTENTS: usize = 8;

/// The filter's getter has its format before the count, and the tensor's has the strides after the extents.
type Getter = unsafe extern "C" fn(usize, i32, *mut i32, *mut i32, *mut i32, *mut i32) -> i32;

#[derive(Clone, Copy)]
struct Tensor {
    element: Element,
    extents: [u64; MAX_EXTENTS],
    count: usize,
}

impl AsRef<[u64]> for Tensor {
    fn as_ref(&self) -> &[u64] {
        self.extents()
    }
}

impl Tensor {
    /// # Safety
    /// The descriptor is one of the program's arguments, and `getter` is that of its kind.
    unsafe fn read(getter: usize, descriptor: usize, is_filter: bool) -> Option<Self> {
        if descriptor == 0 {
            return None;
        }
        let (mut data_type, mut count, mut extents, mut unused) = (0, 0, [0; MAX_EXTENTS], [0; MAX_EXTENTS]);
        let mut outputs = [&raw mut count, extents.as_mut_ptr(), unused.as_mut_ptr()];
        if is_filter {
            outputs.rotate_right(1);
        }
        let [first, second, third] = outputs;
        // SAFETY: the caller's promise, and each array has room for as many values as are requested.
        let status = unsafe {
            std::mem::transmute::<usize, Getter>(getter)(
                descriptor,
                MAX_EXTENTS as i32,
                &raw mut data_type,
                first,
                second,
                third,
            )
        };
        let element = if status == 0 { element_of(data_type) } else { None }?;
        Some(Self { element, extents: extents.map(|it| it.max(0) as u64), count: usize::try_from(count).ok()? })
    }

    fn extents(&self) -> &[u64] {
        self.extents.get(..self.count).unwrap_or_default()
    }
}

/// What a function computes, and the positions of its descriptors, worked out once. Those come before any `double`, so
/// their places among the parameters are those of their words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Convolution { kind: OperationKind, image: u8, filter: u8, output: u8 },
    Normalization { pass: Pass, input: u8 },
}

impl Variant {
    /// `None` for a function that is not of the older API.
    pub fn of(parameters: &[&str]) -> Option<Self> {
        let at = |name| parameters.iter().position(|it| *it == name).map(|index| index as u8);
        if at("convDesc").is_some() {
            let kind = match (at("dxDesc"), at("dwDesc")) {
                (Some(_), _) => OperationKind::ConvolutionDataGradient,
                (_, Some(_)) => OperationKind::ConvolutionFilterGradient,
                _ => OperationKind::Convolution,
            };
            let (image, filter) = (at("xDesc").or(at("dxDesc"))?, at("wDesc").or(at("dwDesc"))?);
            return Some(Self::Convolution { kind, image, filter, output: at("yDesc").or(at("dyDesc"))? });
        }
        let pass = match (at("dxDesc"), at("exponentialAverageFactor")) {
            (Some(_), _) => Pass::Backward,
            (_, Some(_)) => Pass::Training,
            _ => Pass::Inference,
        };
        Some(Self::Normalization { pass, input: at("xDesc")? })
    }
}

#[derive(Clone, Copy)]
struct Call {
    kind: OperationKind,
    image: Tensor,
    filter: Tensor,
    output: Tensor,
}

impl Call {
    /// # Safety
    /// The arguments are those of the binding's function.
    unsafe fn read(binding: &Binding, arguments: Arguments<'_>) -> Option<Self> {
        let Legacy(Variant::Convolution { kind, image, filter, output }) = binding.function.variant else {
            return None;
        };
        let [Some(of_tensor), Some(of_filter)] = binding.getters else { return None };
        // SAFETY: the caller's promise.
        unsafe {
            Some(Self {
                kind,
                image: Tensor::read(of_tensor, arguments.word(image.into()), false)?,
                filter: Tensor::read(of_filter, arguments.word(filter.into()), true)?,
                output: Tensor::read(of_tensor, arguments.word(output.into()), false)?,
            })
        }
    }

    fn convolution(&self) -> Option<Convolution<'_>> {
        let [image, filter, output] = [&self.image, &self.filter, &self.output].map(Tensor::extents);
        Some(Convolution { kind: self.kind, spatial: filter.len().checked_sub(2)?, image, filter, output })
    }
}

impl LibraryCall for Call {
    fn work(&self) -> Option<Work> {
        self.convolution()?.work()
    }

    fn describe(&self) -> Option<Description> {
        self.convolution()?.describe(self.filter.element, self.output.element.bits())
    }
}

/// # Safety
/// The arguments are those of the binding's function.
pub unsafe fn convolution(binding: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    // SAFETY: the caller's promise.
    library_call::run(|| forward.call(), || unsafe { Call::read(binding, arguments) })
}

/// # Safety
/// As above.
#[unsafe(link_section = ".text.hot")]
pub unsafe fn normalization(binding: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    let read = || {
        let Legacy(Variant::Normalization { pass, input }) = binding.function.variant else { return None };
        // SAFETY: the caller's promise.
        let input = unsafe { Tensor::read(binding.getters[0]?, arguments.word(input.into()), false) }?;
        Some(Normalization { pass, element: input.element, extents: input })
    };
    library_call::run(|| forward.call(), read)
}
