//! The FLOPs of NVIDIA's kernels, from the arguments of the public calls of cuBLAS and cuDNN that launch them.
//!
//! | Step | Where |
//! |---|---|
//! | A call's arguments give its [`Work`] | [`product`], [`convolution`], [`normalization`], [`cudnn`] |
//! | While it runs, its thread notes the kernels that it launches | [`CallScope`], [`SizeClass`] |
//! | If it succeeds, the work is added to its main kernel | [`KernelRole`], [`CallScope::add_up`] |
//! | Under capture it is kept instead, for each launch of the graph | [`CapturedCalls`] |
//!
//! The libraries' code is never read, and no call is made that the program did not make, except for their getters.

mod captured;
mod commonest;
pub mod convolution;
pub mod cudnn;
pub mod normalization;
pub mod product;
mod role;
mod scope;
mod size_class;

pub use captured::{CapturedCall, CapturedCalls, NodeKey};
pub use role::KernelRole;
pub use scope::{Accounts, CallScope};
pub use size_class::SizeClass;
use warpmeter_proto::{Element, Operation, OperationKind};

/// How much one call computes. Unlike its [`Description`], this is read for every call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// One of complex numbers counts once.
    pub multiply_adds: f64,
    /// The numbers of elements in its operands.
    pub inputs: f64,
    pub outputs: f64,
    pub is_upper_bound: bool,
}

/// What a call computes. One kernel always has the same types, so this is read only now and then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    pub kind: OperationKind,
    pub element: Element,
    pub output_bits: u64,
    /// These two are as in [`Operation`].
    pub sizes: [u64; Operation::MAX_SIZES],
    pub unaligned_size: Option<u64>,
}

/// A method gives `None` if the call's arguments are not understood.
pub trait LibraryCall {
    /// It is asked before the library has accepted the call. It must not panic or allocate.
    fn work(&self) -> Option<Work>;

    /// Corrects that work by what may be read only once the call has succeeded.
    #[inline(always)]
    fn work_done(&self, expected: Work) -> Work {
        expected
    }

    fn describe(&self) -> Option<Description>;
}

/// As many of these as an [`Operation`] has room for.
fn sizes(values: impl IntoIterator<Item = u64>) -> [u64; Operation::MAX_SIZES] {
    let mut values = values.into_iter();
    std::array::from_fn(|_| values.next().unwrap_or(0))
}

/// The number of elements in a tensor of these extents.
fn elements(extents: &[u64]) -> f64 {
    extents.iter().map(|extent| *extent as f64).product()
}
