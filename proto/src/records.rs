//! What a region holds, as plain values.

use crate::settings::Exact;

/// A device's index in its region.
pub type DeviceId = usize;
/// A kernel's index in its region.
pub type KernelId = usize;
/// A shape's index in its region.
pub type ShapeId = usize;

/// What the process says of itself. Its PID and user come from the socket, never from here.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// The command's name, as in `/proc/self/comm`.
    pub name: String,
    /// When the first kernel was launched, in nanoseconds since 1970.
    pub started_unix_nanos: u64,
    /// The twin that every launch runs, if the process does not sample.
    pub exact: Option<Exact>,
}

/// A counter of the whole process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    /// The library's estimate of the nanoseconds that it has cost the process.
    OverheadNanos,
    /// Launches that are in no shape, because a table was full or the kernel had no name.
    UnlistedLaunches,
    /// Launches of graphs that hold kernels which the host cannot count: conditional bodies, and
    /// nodes that the device launches or updates. Those kernels are in no count.
    OpaqueGraphLaunches,
    /// Calls that waited for the GPU: synchronisations, and small copies that block.
    Waits,
    /// Calls that allocated, freed, mapped or pinned memory, other than from a stream's pool.
    Allocations,
}

/// A GPU that the process launched kernels on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// The bytes of NVML's `GPU-...` or, on a MIG instance, `MIG-...`, in the order printed.
    pub uuid: [u8; 16],
    pub name: String,
    /// The compute capability: 90 for 9.0.
    pub capability: u32,
    /// How many SMs it has, which in a MIG instance is fewer than the card's. 0 if unknown.
    pub sms: u32,
}

/// Whose code a kernel is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Program,
    /// One of NVIDIA's libraries, which are never rewritten.
    Nvidia,
    /// NCCL, NVSHMEM or one of NVIDIA's multi-process libraries: the time is communication.
    Communication,
    /// No kernel, but the part of graphs that the host cannot see. Its launches are the graphs'.
    Graph,
}

impl Origin {
    pub(crate) fn from_word(word: u64) -> Self {
        match word {
            1 => Self::Nvidia,
            2 => Self::Communication,
            3 => Self::Graph,
            _ => Self::Program,
        }
    }
}

/// One symbol on one device. Code loaded twice under one symbol shares a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The index of its device.
    pub device: usize,
    /// The mangled name.
    pub symbol: String,
    pub origin: Origin,
}

/// The resource that allows the fewest blocks on an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// The SM's warp slots: nothing else binds first.
    Warps = 1,
    Registers,
    SharedMemory,
    /// The SM's limit on blocks: they are too small to fill it.
    Blocks,
}

impl Limiter {
    pub(crate) fn from_word(word: u64) -> Option<Self> {
        [Self::Warps, Self::Registers, Self::SharedMemory, Self::Blocks]
            .into_iter()
            .find(|limiter| *limiter as u64 == word)
    }
}

/// The launches of one kernel that are alike in size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// The index of its kernel.
    pub kernel: usize,
    /// Blocks in the grid of the first such launch. The others differ by less than an eighth.
    pub blocks: u64,
    /// Threads in a block, or 0 if unknown.
    pub threads: u32,
    /// From 0 to 1.
    pub theoretical_occupancy: Option<f64>,
    pub limiter: Option<Limiter>,
    /// No known call of a library makes these launches, so its kernel's [`crate::CallTotals`] leave them out.
    pub is_outside_calls: bool,
}
