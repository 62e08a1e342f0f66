//! The CUDA driver's types, as `cuda.h` has them, and the calls that the library makes itself, to it and to CUPTI.

pub mod arguments;
mod calls;
mod compiler;
pub mod cupti;
mod event_pool;
mod launch;
mod memory;
mod result_slot;
mod table;

use std::ffi::c_void;

pub use calls::{Current, RelaxedCapture, expect_green_contexts, has_green_contexts};
pub use compiler::compile;
pub use event_pool::EventPool;
pub use launch::Launch;
pub use memory::{MemoryKind, memory_kind};
pub use result_slot::ResultSlot;
pub use table::{driver_symbol, fill_table, pinned_address};

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    /// The errors with which a kernel can end its context, a failed `assert` left out.
    const FAULTS: [i32; 9] = [226, 700, 714, 715, 716, 717, 718, 719, 721];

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

impl LaunchConfig {
    /// # Safety
    /// It is one that the driver could be given.
    #[inline]
    pub unsafe fn launch_attributes(&self) -> LaunchAttributes {
        let mut attributes = LaunchAttributes::default();
        if !self.attributes.is_null() {
            // SAFETY: the configuration has this many attributes.
            let list = unsafe { std::slice::from_raw_parts(self.attributes, self.attribute_count as usize) };
            list.iter().for_each(|attribute| attributes.add(attribute));
        }
        attributes
    }
}

/// Values of `CUlaunchAttributeID`.
pub mod launch_attribute {
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER_DIMENSION: u32 = 4;
    pub const DEVICE_UPDATABLE: u32 = 13;
    pub const CARVEOUT: u32 = 14;
}

/// What the attributes of a launch, or of a graph's node, say about the blocks on an SM.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchAttributes {
    /// Blocks must be resident together, as those of a cooperative launch or of a cluster must.
    pub needs_residency: bool,
    /// The percentage of the L1 cache that is to be shared memory, in place of the function's preference.
    pub carveout: Option<u8>,
}

impl LaunchAttributes {
    pub const COOPERATIVE: Self = Self { needs_residency: true, carveout: None };
    /// Those that [`LaunchAttributes::add`] reads.
    const IDS: [u32; 3] =
        [launch_attribute::COOPERATIVE, launch_attribute::CLUSTER_DIMENSION, launch_attribute::CARVEOUT];

    #[inline]
    fn add(&mut self, LaunchAttribute { id, value }: &LaunchAttribute) {
        let [first, second, third] = [value[0] as u32, (value[0] >> 32) as u32, value[1] as u32];
        match *id {
            launch_attribute::COOPERATIVE => self.needs_residency |= first != 0,
            launch_attribute::CLUSTER_DIMENSION => self.needs_residency |= first.max(second).max(third) > 1,
            launch_attribute::CARVEOUT if first <= 100 => self.carveout = Some(first as u8),
            _ => {}
        }
    }
}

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
    SharedBytesPerSm = 81,
    RegistersPerSm = 82,
    BlocksPerSm = 106,
    ReservedSharedBytes = 111,
    MpsEnabled = 133,
}

/// A `CUfunction_attribute`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum FunctionAttribute {
    SharedBytes = 1,
    LocalBytes = 3,
    Registers = 4,
    MaxDynamicSharedBytes = 8,
    SharedCarveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    NonPortableCluster = 14,
    ClusterScheduling = 15,
    SharedMemoryMode = 17,
}

/// A `CUjit_option` and its value.
pub type JitOption = (u32, usize);
