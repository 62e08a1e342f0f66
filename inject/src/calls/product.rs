//! A batch of matrix products, as cuBLAS and cuBLASLt take them.

use warpmeter_proto::{Element, OperationKind};

use super::{Description, Work, sizes};

/// Tensor cores are fed in pieces of this many bits.
const ALIGNMENT_BITS: u64 = 128;

/// An m-by-k matrix times a k-by-n one. They are column-major, so a row-major program has m and n the other way round.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
}

/// The type of a matrix's elements, and how many of them lie between the starts of its columns.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub data_type: i32,
    pub leading: u64,
}

/// Values of `cudaDataType_t`.
pub mod data_type {
    pub const R_32F: i32 = 0;
    pub const R_64F: i32 = 1;
    pub const R_16F: i32 = 2;
    pub const R_8I: i32 = 3;
    pub const C_32F: i32 = 4;
    pub const C_64F: i32 = 5;
    pub const R_32I: i32 = 10;
    pub const R_16BF: i32 = 14;
    pub const R_8F_E4M3: i32 = 28;
    pub const R_8F_E5M2: i32 = 29;
    pub const R_4F_E2M1: i32 = 33;
}

impl Matrix {
    fn element(self) -> Option<Element> {
        Some(match self.data_type {
            data_type::R_32F => Element::Fp32,
            data_type::R_64F => Element::Fp64,
            data_type::R_16F => Element::Fp16,
            data_type::R_16BF => Element::Bf16,
            data_type::R_8I => Element::Int8,
            data_type::R_8F_E4M3 | data_type::R_8F_E5M2 => Element::Fp8,
            data_type::R_4F_E2M1 => Element::Fp4,
            data_type::C_32F => Element::Complex64,
            data_type::C_64F => Element::Complex128,
            _ => return None,
        })
    }

    fn bits(self) -> Option<u64> {
        if self.data_type == data_type::R_32I { Some(32) } else { self.element().map(Element::bits) }
    }

    fn is_aligned(&self) -> bool {
        self.leading.wrapping_mul(self.bits().unwrap_or(0)).is_multiple_of(ALIGNMENT_BITS)
    }
}

impl Product {
    #[inline(always)]
    pub fn work(self) -> Work {
        let [batch, m, n, k] = [self.batch, self.m, self.n, self.k].map(|size| size as f64);
        Work {
            multiply_adds: batch * m * n * k,
            inputs: batch * (m + n) * k,
            outputs: batch * m * n,
            is_upper_bound: false,
        }
    }

    /// `matrices` are the two factors and the result.
    pub fn describe(self, matrices: [Matrix; 3]) -> Option<Description> {
        let (Self { batch, m, n, k }, [factor, _, result]) = (self, matrices);
        let is_batch = batch > 1;
        Some(Description {
            kind: OperationKind::Gemm,
            element: factor.element()?,
            output_bits: result.bits()?,
            sizes: sizes([batch, n, m, k].into_iter().skip(usize::from(!is_batch))),
            // A vector's stride does not matter.
            unaligned_size: if m > 1 && n > 1 {
                matrices.iter().find(|it| !it.is_aligned()).map(|it| it.leading)
            } else {
                None
            },
        })
    }

    /// For a matrix times a vector, where n is 1.
    pub fn describe_with_vector(self, matrices: [Matrix; 3]) -> Option<Description> {
        let extents = [self.batch, self.m, self.k].into_iter().skip(usize::from(self.batch <= 1));
        Some(Description { kind: OperationKind::Gemv, sizes: sizes(extents), ..self.describe(matrices)? })
    }
}
