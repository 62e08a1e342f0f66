//! How many blocks of a launch fit on an SM, and what keeps it from taking one more.

use warpmeter_proto::Limiter;

use super::{Gpu, Kernel};
use crate::driver::{Function, FunctionAttribute, LaunchAttributes, Size};

/// Each of an SM's four schedulers has a quarter of the registers, given out 256 at a time.
const SCHEDULERS: u32 = 4;
const REGISTER_UNIT: u32 = 256;
/// A block's shared memory is rounded up to this many bytes.
const SHARED_UNIT: u32 = 128;
/// The sizes, in KiB, that an SM's shared memory can have from Ampere on, up to the GPU's largest.
const CARVEOUTS: [u32; 10] = [0, 8, 16, 32, 64, 100, 132, 164, 196, 228];
/// Turing has only 32 and 64.
const MIN_TURING_CARVEOUT: u32 = 32 << 10;

/// `CU_FUNC_CACHE_PREFER_L1`. The driver's calculator takes it for a carveout of 0%, but an H100 ran such a kernel with
/// the shared memory that this percentage gives.
const PREFER_L1: i32 = 2;
const PREFER_L1_CARVEOUT: u8 = 25;

/// The most warps with so many registers for each thread that an SM holds.
pub fn warps_by_registers(gpu: &Gpu, registers: u32) -> u32 {
    let per_warp = (registers.max(1) * 32).next_multiple_of(REGISTER_UNIT);
    gpu.warps_per_sm.min(gpu.registers_per_sm / SCHEDULERS / per_warp * SCHEDULERS)
}

/// The carveout of a launch, as a percentage, if the driver's calculator would assume another.
fn overlooked_carveout(gpu: &Gpu, kernel: &Kernel, attributes: LaunchAttributes) -> Option<u8> {
    // A launch's own carveout replaces its function's, which in turn replaces a cache preference.
    let has_own = || kernel.function.attribute(FunctionAttribute::SharedCarveout).is_ok_and(|percent| percent >= 0);
    match attributes.carveout {
        None if kernel.cache_preference(gpu) == Some(PREFER_L1) && !has_own() => Some(PREFER_L1_CARVEOUT),
        of_launch => of_launch,
    }
}

/// `function` is the kernel's own, or that of a twin with its configuration. `None` if no block fits.
pub fn blocks_per_sm(
    gpu: &Gpu,
    kernel: &Kernel,
    function: Function,
    size: &Size,
    attributes: LaunchAttributes,
) -> Option<u32> {
    let by_calculator = function.blocks_per_sm(size)?;
    let Some(percent) = overlooked_carveout(gpu, kernel, attributes) else { return Some(by_calculator) };

    let attribute = |attribute| function.attribute(attribute).ok().map(|value| value as u32);
    let shared = attribute(FunctionAttribute::SharedBytes)? + size.shared_bytes + gpu.reserved_shared_bytes;
    let shared = shared.next_multiple_of(SHARED_UNIT);
    let smallest = if gpu.capability == 75 { MIN_TURING_CARVEOUT } else { 0 };
    let wanted = (gpu.shared_bytes_per_sm / 100 * u32::from(percent)).max(shared).max(smallest);
    let carveout = CARVEOUTS.iter().map(|kib| kib << 10).find(|bytes| *bytes >= wanted)?.min(gpu.shared_bytes_per_sm);
    let by_warps = warps_by_registers(gpu, attribute(FunctionAttribute::Registers)?) / size.threads().div_ceil(32);
    Some(carveout.checked_div(shared).unwrap_or(u32::MAX).min(by_warps).min(gpu.blocks_per_sm).max(1))
}

pub fn limiter(gpu: &Gpu, registers: u32, blocks: u32, warps_per_block: u32) -> Limiter {
    match (blocks + 1).saturating_mul(warps_per_block) {
        wanted if wanted > gpu.warps_per_sm => Limiter::Warps,
        wanted if wanted > warps_by_registers(gpu, registers) => Limiter::Registers,
        _ if blocks >= gpu.blocks_per_sm => Limiter::Blocks,
        _ => Limiter::SharedMemory,
    }
}
