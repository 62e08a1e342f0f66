//! `cublasLtMatmul`, whose sizes are in descriptors.

use std::ffi::c_void;

use super::wrappers::{Arguments, Binding, Forward};
use super::{Function, Library, Variant};
use crate::calls::product::{Matrix, Product};
use crate::calls::{Description, LibraryCall, Work};
use crate::launch::library_call;

pub const LIBRARY: Library =
    Library { name: "libcublasLt", versions: 11..=13, getters: &[c"cublasLtMatrixLayoutGetAttribute"], find };

#[rustfmt::skip]
const PARAMETERS: &[&str] = &["lightHandle", "computeDesc", "alpha", "A", "Adesc", "B", "Bdesc", "beta", "C", "Cdesc", "D", "Ddesc", "algo", "workspace", "workspaceSizeInBytes", "stream"];
/// The positions of the layouts of the two factors and of the result.
const LAYOUTS: [usize; 3] = [4, 6, 11];

/// `CUBLASLT_MATRIX_LAYOUT_*`
mod layout {
    pub const TYPE: i32 = 0;
    pub const ORDER: i32 = 1;
    pub const ROWS: i32 = 2;
    pub const COLS: i32 = 3;
    pub const LD: i32 = 4;
    pub const BATCH_COUNT: i32 = 5;
    pub const BATCH_MODE: i32 = 8;
}

/// `CUBLASLT_ORDER_ROW`
const ROW_MAJOR: i32 = 1;
/// Modes from here on are of grouped products, whose sizes are on the device.
const FIRST_GROUPED_MODE: i32 = 2;

type Getter = unsafe extern "C" fn(usize, i32, *mut c_void, usize, *mut usize) -> i32;

fn find(name: &str) -> Option<Function> {
    if name == "cublasLtMatmul" {
        Some(Function { parameters: PARAMETERS, handler, variant: Variant::Only })
    } else {
        None
    }
}

/// # Safety
/// The arguments are those of the binding's function.
#[unsafe(link_section = ".text.hot")]
unsafe fn handler(binding: &Binding, arguments: Arguments<'_>, forward: &Forward<'_>) -> i32 {
    let read = || {
        // SAFETY: this is the getter's signature.
        let getter = unsafe { std::mem::transmute::<usize, Getter>(binding.getters[0]?) };
        Some(Call { getter, layouts: LAYOUTS.map(|position| arguments.word(position)) })
    };
    library_call::run(|| forward.call(), read)
}

#[derive(Clone, Copy)]
struct Call {
    getter: Getter,
    layouts: [usize; 3],
}

impl Call {
    /// `T` is the attribute's type in the header.
    fn get<T: Default>(&self, layout: usize, attribute: i32) -> Option<T> {
        if layout == 0 {
            return None;
        }
        let (mut value, mut written) = (T::default(), 0);
        // SAFETY: the program passes it as a layout, and the getter writes no more than the size that it is given.
        let status =
            unsafe { (self.getter)(layout, attribute, (&raw mut value).cast(), size_of::<T>(), &raw mut written) };
        if status == 0 { Some(value) } else { None }
    }

    /// The inner size is that extent of the first factor which is not m, so it does not matter whether that is transposed.
    #[inline(always)]
    fn product(&self) -> Option<Product> {
        let [factor, _, result] = self.layouts;
        let (m, n) = (self.get(result, layout::ROWS)?, self.get(result, layout::COLS)?);
        let rows: u64 = self.get(factor, layout::ROWS)?;
        let k = if rows == m { self.get(factor, layout::COLS)? } else { rows };
        Some(Product { batch: self.get::<i32>(result, layout::BATCH_COUNT)?.try_into().ok()?, m, n, k })
    }
}

impl LibraryCall for Call {
    #[inline(always)]
    fn work(&self) -> Option<Work> {
        Some(self.product()?.work())
    }

    fn describe(&self) -> Option<Description> {
        let (mut product, [.., result]) = (self.product()?, self.layouts);
        if product.batch > 1 && self.get::<i32>(result, layout::BATCH_MODE).is_some_and(|it| it >= FIRST_GROUPED_MODE) {
            return None;
        }
        if self.get(result, layout::ORDER) == Some(ROW_MAJOR) {
            (product.m, product.n) = (product.n, product.m);
        }
        let matrix = |it| Some(Matrix { data_type: self.get(it, layout::TYPE)?, leading: self.get(it, layout::LD)? });
        let [Some(a), Some(b), Some(result)] = self.layouts.map(matrix) else { return None };
        product.describe([a, b, result])
    }
}
