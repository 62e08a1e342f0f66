//! The probe before a global or generic access, which counts the 32-byte sectors that it touches.
//!
//! Each lane hashes its sector's 64-bit address to 32 bits, and `MATCH.ANY` finds the lanes with the
//! same hash. The lowest of those that takes part in the access counts the sector.
//!
//! The *ideal* count is the number of sectors that the lanes' bytes would fill, or the actual count
//! if that is lower, as it can be when lanes share an address. So a sector also counts as ideal if
//! the sectors that lower lanes counted could not hold all the bytes.

use super::registers::Registers;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, Comparison};
use crate::isa::{Access, Predicate, Register, Sequence};
use crate::results::Counter;

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;
const SECTOR_BYTES: u32 = 32;
/// Hashes an address's high half into its low half. It is a multiple of the sector size, so the
/// offset within the sector is unchanged.
const HIGH_HALF_FACTOR: i32 = 0x4F1B_BCE0;

/// `predicates` are borrowed and restored. `guard` is the instruction's guard predicate.
pub fn count_access(
    code: &mut Sequence,
    registers: Registers,
    predicates: [Predicate; 2],
    guard: Predicate,
    access: Access,
) {
    let [sector, enabled, rank, other, saved] = registers.temporaries();
    let (lower, [mut takes_part, is_first]) = (registers.lower_lanes(), predicates);

    let high = if access.wide { access.base.plus(1) } else { RZ };
    code.push(encode::multiply_add(sector, high, HIGH_HALF_FACTOR, access.base));
    code.extend([encode::ballot(enabled, guard), encode::save_predicates(saved, predicates)]);
    if let Some(uniform) = access.uniform {
        code.push(encode::add_uniform(sector, sector, uniform));
    }
    if access.offset % SECTOR_BYTES as i32 != 0 {
        code.push(encode::add(sector, sector, access.offset));
    }
    code.extend([encode::and(sector, sector, !(SECTOR_BYTES - 1)), encode::match_any(sector, sector)]);

    // `enabled` becomes the mask of the lanes that access global memory.
    let restrict_to =
        |predicate| [encode::ballot(other, predicate), encode::logic(enabled, A & B, [enabled, other, RZ])];
    if access.predicate != PT {
        code.extend(restrict_to(access.predicate));
    }
    if access.generic {
        code.push(encode::is_global(is_first, access.base, access.uniform, access.offset));
        code.extend(restrict_to(is_first));
    }
    // `lower + 1` is this lane's own bit.
    if access.predicate != PT || access.generic || guard.number() == is_first.number() {
        code.extend([encode::add(other, lower, 1), encode::any_bit(takes_part, A & B, [enabled, other, RZ])]);
    } else {
        takes_part = guard;
    }

    let [sectors, ideal] = [Counter::Sectors, Counter::IdealSectors].map(|counter| registers.counter(counter));
    code.extend([
        encode::popcount(other, enabled),
        // Is this the lowest enabled lane with this sector?
        encode::logic(sector, A & B & C, [sector, enabled, lower]),
        encode::compare(is_first, sector, Comparison::Equal, 0, takes_part),
        encode::multiply_add(other, other, -(access.size as i32), RZ),
        encode::ballot(rank, is_first),
        encode::add(sectors, sectors, 1).when(is_first),
        // Ideal if 32 * (sectors counted by lower lanes) - size * (enabled lanes) is negative.
        encode::logic(rank, A & B, [rank, lower, RZ]),
        encode::popcount(rank, rank),
        encode::multiply_add(rank, rank, SECTOR_BYTES as i32, other),
        encode::add_sign(ideal, rank, ideal).when(is_first),
        encode::restore_predicates(predicates, saved),
    ]);
}
