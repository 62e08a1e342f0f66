//! cuBLAS's products of matrices with matrices and with vectors.

use super::wrappers::{Arguments, Binding, Forward};
use super::{Function, Library};
use crate::calls::product::data_type::{C_32F, C_64F, R_16BF, R_16F, R_32F, R_64F};
use crate::calls::product::{Matrix, Product};
use crate::calls::{Description, LibraryCall, Work};
use crate::launch::library_call;

pub const LIBRARY: Library = Library { name: "libcublas", versions: 11..=13, getters: &[], find };

/// Each family's name, where `*` stands for the letters of a type, and its parameters as in `cublas_api.h`. All have a
/// variant with 64-bit sizes, whose name ends in `_64`.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    family("*gemm_v2", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "lda", "B", "ldb", "beta", "C", "ldc"]),
    family("Hgemm", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "lda", "B", "ldb", "beta", "C", "ldc"]),
    family("*gemmBatched", &["handle", "transa", "transb", "m", "n", "k", "alpha", "Aarray", "lda", "Barray", "ldb", "beta", "Carray", "ldc", "batchCount"]),
    family("*gemmStridedBatched", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "lda", "strideA", "B", "ldb", "strideB", "beta", "C", "ldc", "strideC", "batchCount"]),
    family("*gemmEx", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "Atype", "lda", "B", "Btype", "ldb", "beta", "C", "Ctype", "ldc"]),
    family("GemmEx", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "Atype", "lda", "B", "Btype", "ldb", "beta", "C", "Ctype", "ldc", "computeType", "algo"]),
    family("GemmBatchedEx", &["handle", "transa", "transb", "m", "n", "k", "alpha", "Aarray", "Atype", "lda", "Barray", "Btype", "ldb", "beta", "Carray", "Ctype", "ldc", "batchCount", "computeType", "algo"]),
    family("GemmStridedBatchedEx", &["handle", "transa", "transb", "m", "n", "k", "alpha", "A", "Atype", "lda", "strideA", "B", "Btype", "ldb", "strideB", "beta", "C", "Ctype", "ldc", "strideC", "batchCount", "computeType", "algo"]),
    family("*gemv_v2", &["handle", "trans", "m", "n", "alpha", "A", "lda", "x", "incx", "beta", "y", "incy"]),
    family("*gemvBatched", &["handle", "trans", "m", "n", "alpha", "Aarray", "lda", "xarray", "incx", "beta", "yarray", "incy", "batchCount"]),
    family("*gemvStridedBatched", &["handle", "trans", "m", "n", "alpha", "A", "lda", "strideA", "x", "incx", "stridex", "beta", "y", "incy", "stridey", "batchCount"]),
];

/// The letters of a name, and the types of the factors and of the result that they mean.
const TYPES: &[(&str, [i32; 2])] = &[
    ("S", [R_32F; 2]),
    ("D", [R_64F; 2]),
    ("C", [C_32F; 2]),
    ("Z", [C_64F; 2]),
    ("H", [R_16F; 2]),
    ("HSH", [R_16F; 2]),
    ("HSS", [R_16F, R_32F]),
    ("TST", [R_16BF; 2]),
    ("TSS", [R_16BF, R_32F]),
];

/// `CUBLAS_OP_N`
const NOT_TRANSPOSED: i32 = 0;

struct Family {
    name: &'static str,
    parameters: &'static [&'static str],
}

const fn family(name: &'static str, parameters: &'static [&'static str]) -> Family {
    Family { name, parameters }
}

/// The positions of a function's arguments, worked out once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Variant {
    has_wide_sizes: bool,
    /// Those that its name gives.
    named_types: [i32; 2],
    m: u8,
    /// A product with a vector has none.
    k: Option<u8>,
    batch: Option<u8>,
    /// For the two factors and the result.
    types: [Option<u8>; 3],
    leading: [Option<u8>; 3],
}

fn find(name: &str) -> Option<Function> {
    let name = name.strip_prefix("cublas")?;
    let (name, has_wide_sizes) = name.strip_suffix("_64").map_or((name, false), |name| (name, true));
    let (letters, rest) = name.split_at(name.find("gem").unwrap_or(0));
    let named_types = TYPES.iter().find(|(it, _)| *it == letters).map(|(_, types)| *types);
    let is_it = |it: &&Family| it.name == name || (named_types.is_some() && it.name.strip_prefix('*') == Some(rest));
    let parameters = FAMILIES.iter().find(is_it)?.parameters;
    let at = |name| parameters.iter().position(|it| *it == name).map(|index| index as u8);
    let variant = Variant {
        has_wide_sizes,
        named_types: named_types.unwrap_or_default(),
        m: at("m")?,
        k: at("k"),
        batch: at("batchCount"),
        types: ["Atype", "Btype", "Ctype"].map(at),
        leading: ["lda", "ldb", "ldc"].map(at),
    };
    Some(Function { parameters, handler, variant: super::Variant::Product(variant) })
}

#[unsafe(link_section = ".text.hot")]
fn handler(binding: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    let super::Variant::Product(variant) = &binding.function.variant else { return forward.call() };
    library_call::run(|| forward.call(), || Some(Call { variant, arguments }))
}

#[derive(Clone, Copy)]
struct Call<'a> {
    variant: &'a Variant,
    arguments: Arguments<'a>,
}

impl Call<'_> {
    #[inline(always)]
    fn size(&self, position: u8) -> Option<u64> {
        let word = self.arguments.word(position.into());
        u64::try_from(if self.variant.has_wide_sizes { word as i64 } else { (word as i32).into() }).ok()
    }

    #[inline(always)]
    fn product(&self) -> Option<Product> {
        let (m, n) = (self.size(self.variant.m)?, self.size(self.variant.m + 1)?);
        let batch = self.variant.batch.map_or(Some(1), |position| self.size(position))?;
        Some(match self.variant.k {
            Some(k) => Product { batch, m, n, k: self.size(k)? },
            None if self.arguments.int(1) == NOT_TRANSPOSED => Product { batch, m, n: 1, k: n },
            None => Product { batch, m: n, n: 1, k: m },
        })
    }
}

impl LibraryCall for Call<'_> {
    #[inline(always)]
    fn work(&self) -> Option<Work> {
        Some(self.product()?.work())
    }

    fn describe(&self) -> Option<Description> {
        let Variant { named_types: [factors, result], types, leading, k, .. } = *self.variant;
        let matrix = |index: usize, named| Matrix {
            data_type: types[index].map_or(named, |position| self.arguments.int(position.into())),
            leading: leading[index].and_then(|position| self.size(position)).unwrap_or(0),
        };
        let matrices = [matrix(0, factors), matrix(1, factors), matrix(2, result)];
        if k.is_some() { self.product()?.describe(matrices) } else { self.product()?.describe_with_vector(matrices) }
    }
}
