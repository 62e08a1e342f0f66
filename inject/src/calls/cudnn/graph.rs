//! The work of an operation graph: that of its convolutions, matrix products and attention. Its other operations add
//! little, and are left out.

use warpmeter_proto::{Element, OperationKind};

use super::Descriptor;
use super::mask::{Mask, Scalar};
use super::names::{attribute as at, data, descriptor, pointwise};
use super::tiles::{Band, Head};
use crate::calls::convolution::Convolution;
use crate::calls::{Description, Work, elements, sizes};

pub struct PlanWork {
    /// With a `mask`, this is only the formula's count, to which each execution applies that.
    work: Work,
    pub description: Description,
    /// One that depends on the scalars of an execution.
    mask: Option<(Mask, Head)>,
}

/// For a `cudnnDataType_t`.
pub fn element_of(data_type: i32) -> Option<Element> {
    Some(match data_type {
        data::FLOAT => Element::Fp32,
        data::DOUBLE => Element::Fp64,
        data::HALF => Element::Fp16,
        data::BFLOAT16 => Element::Bf16,
        data::INT8 | data::UINT8 => Element::Int8,
        data::FP8_E4M3 | data::FP8_E5M2 => Element::Fp8,
        data::FP4_E2M1 => Element::Fp4,
        _ => return None,
    })
}

/// The questions that are asked of a tensor's descriptor.
impl Descriptor {
    /// `None` for a tensor of vectors.
    pub(super) fn extents(&self) -> Option<Vec<u64>> {
        if self.number(at::TENSOR_VECTOR_COUNT).is_some_and(|count| count > 1) {
            return None;
        }
        self.numbers(at::TENSOR_DIMENSIONS)?.iter().map(|extent| u64::try_from(*extent).ok()).collect()
    }

    fn element(&self) -> Option<Element> {
        element_of(self.number(at::TENSOR_DATA_TYPE)? as i32)
    }

    /// A 32-bit integer has no [`Element`].
    fn bits(&self) -> u64 {
        self.element().map_or(32, Element::bits)
    }

    fn is_virtual(&self) -> bool {
        self.number(at::TENSOR_IS_VIRTUAL).is_some_and(|it| it != 0)
    }

    /// Its elements, unless it is never in memory.
    fn stored_elements(&self) -> Option<f64> {
        Some(if self.is_virtual() { 0.0 } else { elements(&self.extents()?) })
    }

    fn is_ragged(&self) -> bool {
        self.has_child(at::TENSOR_RAGGED_OFFSET_DESC)
    }
}

impl PlanWork {
    /// `None` if it has none of those operations, or one whose work is not known.
    pub(super) fn of(operations: &[&Descriptor]) -> Option<Self> {
        let mut parts = Vec::new();
        for operation in operations {
            parts.push(match operation.kind {
                descriptor::OPERATION_CONVOLUTION_FORWARD..=descriptor::OPERATION_CONVOLUTION_BACKWARD_DATA => {
                    convolution(operations, operation)?
                }
                descriptor::OPERATION_MATMUL => product(operations, operation)?,
                descriptor::OPERATION_SDPA_FWD | descriptor::OPERATION_SDPA_BWD => attention(operation)?,
                descriptor::OPERATION_MOE_GROUPED_MATMUL => return None,
                _ => continue,
            });
        }
        let sum = |amount: fn(&Work) -> f64| parts.iter().map(|(work, _)| amount(work)).sum();
        // An operation that is newer than this table may be a mask.
        let has_newer = operations.iter().any(|it| it.kind > descriptor::OPERATION_SDPA_BWD);
        let dense = Work {
            multiply_adds: sum(|it| it.multiply_adds),
            inputs: sum(|it| it.inputs),
            outputs: sum(|it| it.outputs),
            is_upper_bound: has_newer || parts.iter().any(|(work, _)| work.is_upper_bound),
        };
        let products = Vec::from_iter(operations.iter().filter(|it| it.kind == descriptor::OPERATION_MATMUL));
        let has_softmax = has_newer || operations.iter().any(|it| it.pointwise_mode() == Some(pointwise::EXP));
        if products.len() < 2 || !has_softmax {
            return Some(Self { work: dense, description: parts.first()?.1, mask: None });
        }

        // Attention that is spelt out. Its scores are a product of the queries, and are never stored.
        let (queries, keys, scores) = products.iter().find_map(|it| {
            let (factor, result) = (it.child(at::OPERATION_MATMUL_ADESC)?, it.child(at::OPERATION_MATMUL_CDESC)?);
            let (factor, keys) = (source(operations, factor), it.child(at::OPERATION_MATMUL_BDESC)?);
            if !factor.is_virtual() && result.is_virtual() { Some((factor, keys, result.extents()?)) } else { None }
        })?;
        let ([batch, heads, rows, columns], width) = (scores.try_into().ok()?, *queries.extents()?.last()?);
        let is_forward = products.len() == 2;
        let head = Head { is_forward, rows, columns, width, group: group_size(heads, keys)? };
        let description = Description {
            kind: if is_forward { OperationKind::Attention } else { OperationKind::AttentionGradient },
            element: queries.element()?,
            output_bits: queries.bits(),
            sizes: sizes([batch, heads, rows, columns, width]),
            unaligned_size: None,
        };
        let mask = Mask::of(operations);
        let needs_scalars = mask.needs_scalars();
        let plan = Self { work: dense, description, mask: Some((mask, head)) };
        Some(if needs_scalars { plan } else { Self { work: plan.work(&|_| None), description, mask: None } })
    }

    pub fn needs_scalars(&self) -> bool {
        self.mask.is_some()
    }

    /// That of one execution, in which `value` gives the scalars that the program passes by value.
    pub fn work(&self, value: &dyn Fn(Scalar) -> Option<f64>) -> Work {
        let Some((mask, head)) = &self.mask else { return self.work };
        let (band, is_upper_bound) = mask.band(value);
        let is_upper_bound = is_upper_bound || self.work.is_upper_bound;
        Work {
            multiply_adds: (self.work.multiply_adds * head.executed_share(band)).round(),
            is_upper_bound,
            ..self.work
        }
    }
}

/// How many of attention's `heads` share each head of its `keys`.
fn group_size(heads: u64, keys: &Descriptor) -> Option<u64> {
    heads.checked_div(*keys.extents()?.get(1)?)
}

/// The tensor that an operation really reads. The tensor cores apply block scales themselves, to the narrow values.
fn source<'a>(operations: &[&'a Descriptor], tensor: &'a Descriptor) -> &'a Descriptor {
    let id = |tensor: &Descriptor| tensor.number(at::TENSOR_UNIQUE_ID);
    let mut scalings = operations.iter().filter(|it| it.kind == descriptor::OPERATION_BLOCK_SCALE_DEQUANTIZE);
    let scaling = scalings.find(|it| it.child(at::OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC).and_then(id) == id(tensor));
    scaling.and_then(|it| it.child(at::OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC)).unwrap_or(tensor)
}

fn convolution(operations: &[&Descriptor], operation: &Descriptor) -> Option<(Work, Description)> {
    let (kind, names) = match operation.kind {
        descriptor::OPERATION_CONVOLUTION_FORWARD => (
            OperationKind::Convolution,
            [
                at::OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                at::OPERATION_CONVOLUTION_FORWARD_X,
                at::OPERATION_CONVOLUTION_FORWARD_W,
                at::OPERATION_CONVOLUTION_FORWARD_Y,
            ],
        ),
        descriptor::OPERATION_CONVOLUTION_BACKWARD_FILTER => (
            OperationKind::ConvolutionFilterGradient,
            [
                at::OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                at::OPERATION_CONVOLUTION_BWD_FILTER_X,
                at::OPERATION_CONVOLUTION_BWD_FILTER_DW,
                at::OPERATION_CONVOLUTION_BWD_FILTER_DY,
            ],
        ),
        _ => (
            OperationKind::ConvolutionDataGradient,
            [
                at::OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                at::OPERATION_CONVOLUTION_BWD_DATA_DX,
                at::OPERATION_CONVOLUTION_BWD_DATA_W,
                at::OPERATION_CONVOLUTION_BWD_DATA_DY,
            ],
        ),
    };
    let [Some(settings), Some(image), Some(filter), Some(output)] = names.map(|name| operation.child(name)) else {
        return None;
    };
    let (input, result) = match kind {
        OperationKind::Convolution => (filter, output),
        OperationKind::ConvolutionFilterGradient => (output, filter),
        _ => (filter, image),
    };
    let spatial = usize::try_from(settings.number(at::CONVOLUTION_SPATIAL_DIMS)?).ok()?;
    let it =
        Convolution { kind, spatial, image: &image.extents()?, filter: &filter.extents()?, output: &output.extents()? };
    Some((it.work()?, it.describe(source(operations, input).element()?, result.bits())?))
}

fn product(operations: &[&Descriptor], operation: &Descriptor) -> Option<(Work, Description)> {
    let names = [at::OPERATION_MATMUL_ADESC, at::OPERATION_MATMUL_BDESC, at::OPERATION_MATMUL_CDESC];
    let [Some(a), Some(b), Some(result)] = names.map(|name| operation.child(name)) else { return None };
    let [a, b] = [a, b].map(|factor| source(operations, factor));
    let (extents, inner) = (result.extents()?, *a.extents()?.last()?);
    // Its other descriptors give sizes that are on the device.
    let has_overrides = operation.children.iter().any(|(name, _)| *name > at::OPERATION_MATMUL_DESC);
    let work = Work {
        multiply_adds: elements(&extents) * inner as f64,
        inputs: a.stored_elements()? + b.stored_elements()?,
        outputs: result.stored_elements()?,
        is_upper_bound: has_overrides || [a, b, result].iter().any(|it| it.is_ragged()),
    };
    let (batch, matrix) = extents.split_last_chunk::<2>()?;
    let batch = Some(elements(batch) as u64).filter(|batch| *batch > 1);
    let description = Description {
        kind: OperationKind::Gemm,
        element: a.element()?,
        output_bits: result.bits(),
        sizes: sizes(batch.into_iter().chain(*matrix).chain([inner])),
        unaligned_size: None,
    };
    Some((work, description))
}

/// The single operation that newer versions have.
fn attention(operation: &Descriptor) -> Option<(Work, Description)> {
    let is_forward = operation.kind == descriptor::OPERATION_SDPA_FWD;
    let names = if is_forward {
        [
            at::OPERATION_SDPA_FWD_QDESC,
            at::OPERATION_SDPA_FWD_KDESC,
            at::OPERATION_SDPA_FWD_VDESC,
            at::OPERATION_SDPA_FWD_ODESC,
        ]
    } else {
        [
            at::OPERATION_SDPA_BWD_QDESC,
            at::OPERATION_SDPA_BWD_KDESC,
            at::OPERATION_SDPA_BWD_VDESC,
            at::OPERATION_SDPA_BWD_ODESC,
        ]
    };
    let [Some(queries), Some(keys), Some(values), Some(output)] = names.map(|name| operation.child(name)) else {
        return None;
    };
    let extents = |tensor: &Descriptor| <[u64; 4]>::try_from(tensor.extents()?).ok();
    let ([batch, heads, rows, width], [_, _, mut columns, value_width]) = (extents(queries)?, extents(values)?);
    if let Some(pages) = operation.child(at::OPERATION_SDPA_FWD_PAGE_TABLE_VDESC) {
        columns = columns.checked_mul(extents(pages)?[2])?;
    }
    // The backward pass computes the scores again, and the gradients of the scores, queries, keys and values.
    let (query_products, value_products) = if is_forward { (1.0, 1.0) } else { (3.0, 2.0) };
    let is_plain = |name: &i32| {
        (at::OPERATION_SDPA_FWD_QDESC..=at::OPERATION_SDPA_FWD_SCALEDESC).contains(name)
            || (at::OPERATION_SDPA_BWD_QDESC..=at::OPERATION_SDPA_BWD_SCALEDESC).contains(name)
            || (at::OPERATION_SDPA_BWD_DQDESC..=at::OPERATION_SDPA_BWD_DODDESC).contains(name)
    };
    let factors = queries.stored_elements()? + keys.stored_elements()? + values.stored_elements()?;
    let head = Head { is_forward, rows, columns, width, group: group_size(heads, keys)? };
    let formula = elements(&[batch, heads, rows, columns])
        * (query_products * width as f64 + value_products * value_width as f64);
    let work = Work {
        multiply_adds: (formula * head.executed_share(Band::ALL)).round(),
        inputs: factors + if is_forward { 0.0 } else { 2.0 * output.stored_elements()? },
        outputs: if is_forward { output.stored_elements()? } else { factors },
        is_upper_bound: queries.is_ragged() || !operation.children.iter().all(|(name, _)| is_plain(name)),
    };
    let description = Description {
        kind: if is_forward { OperationKind::Attention } else { OperationKind::AttentionGradient },
        element: queries.element()?,
        output_bits: output.bits(),
        sizes: sizes([batch, heads, rows, columns, width]),
        unaligned_size: None,
    };
    Some((work, description))
}
