//! The CUDA driver's types, as `cuda.h` has them, and the calls that the library makes itself.

pub mod arguments;
mod calls;
mod compiler;
mod table;

use std::ffi::c_void;

pub use calls::{Current, Relaxed, ResultSlot};
pub use compiler::compile;
pub use table::driver_symbol;

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    /// The errors with which a kernel can end its context, a failed `assert` left out.
    const FAULTS: [i32; 7] = [700, 714, 715, 716, 717, 718, 719];

    pub fn result(self) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }

    pub fn is_fault(self) -> bool {
        Self::FAULTS.contains(&self.0)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CUDA error {}", self.0)
    }
}

pub type Result<T> = std::result::Result<T, Status>;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )*};
}

handles! {
    Context, Stream, Event, Graph, GraphNode, GraphExec,
    /// A `CUmodule` or a `CUlibrary`.
    Module,
    /// A `CUfunction` or, as launches also accept, a `CUkernel`.
    Function
}

/// A `CUdevice`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(pub i32);

impl Stream {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);

    /// The stream that a call means, which for null depends on the entry point that was called.
    pub fn explicit(self, per_thread: bool) -> Self {
        match self {
            Self(0) if per_thread => Self::PER_THREAD,
            Self(0) => Self::LEGACY,
            stream => stream,
        }
    }

    /// Whether it is a stream of whichever context is current.
    pub fn is_default(self) -> bool {
        self.0 <= Self::PER_THREAD.0
    }
}

/// The size of a launch, laid out as in every structure of the driver that has one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Size {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Size {
    pub fn blocks(&self) -> u64 {
        self.grid.iter().fold(1, |product: u64, n| product.saturating_mul((*n).into()))
    }

    pub fn warps(&self) -> u64 {
        self.blocks().saturating_mul(self.threads().div_ceil(32).into())
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().fold(1, |product, n| product.saturating_mul(*n))
    }
}

pub type Pointers = *mut *mut c_void;

/// A `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchConfig {
    pub size: Size,
    pub stream: Stream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// The attribute of a launch, or of a node, whose blocks must all be resident at once.
pub const COOPERATIVE: u32 = 2;

/// A `CUlaunchAttribute`.
#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    pub value: [u64; 8],
}

/// A `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
pub struct DeviceLaunch {
    pub function: Function,
    pub size: Size,
    pub stream: Stream,
    pub parameters: Pointers,
}

/// A `CUDA_KERNEL_NODE_PARAMS_v2`. The first version ends before `kernel`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNode {
    pub function: Function,
    pub size: Size,
    pub arguments: [usize; 2],
    pub kernel: Function,
    pub context: Context,
}

/// Values of `CUgraphNodeType`.
pub mod node {
    pub const KERNEL: i32 = 0;
    pub const COPY: i32 = 1;
    pub const FILL: i32 = 2;
    pub const CHILD_GRAPH: i32 = 4;
    pub const EMPTY: i32 = 5;
    pub const ALLOCATION: i32 = 10;
    pub const CONDITIONAL: i32 = 13;
}

/// A `CUdevice_attribute`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum DeviceAttribute {
    Sms = 16,
    ThreadsPerSm = 39,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    RegistersPerSm = 82,
    BlocksPerSm = 106,
    MpsEnabled = 133,
}

/// A `CUfunction_attribute`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum FunctionAttribute {
    LocalBytes = 3,
    Registers = 4,
    MaxDynamicSharedBytes = 8,
    SharedCarveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    NonPortableCluster = 14,
    ClusterScheduling = 15,
}

/// A `CUjit_option` and its value.
pub type JitOption = (u32, usize);
