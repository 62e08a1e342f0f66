//! Which blocks a partial twin probes: those whose hash is at most a limit.
//!
//! The twin works the same hash out at its entry. Every step can be undone, so for any one block
//! all hashes are equally likely when the salt is random. Every block pays for the steps, so there
//! are no more than it takes for each bit of the index to reach the hash's top bits.

/// `y` and `z` are below this, so one word holds both.
pub(crate) const SIDE: u32 = 1 << 16;
/// Each round shifts by this much, and multiplies by this odd number.
pub(crate) const ROUNDS: [(u32, u32); 3] = [(16, 0xED5A_D4BB), (15, 0xAC4C_1B51), (15, 0x3184_8BAB)];
/// Takes neighbouring rows of a grid far apart.
pub(crate) const ROW_FACTOR: u32 = 0x9E37_79B1;

/// The second word of a partial twin's last argument.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    limit: u32,
    seed: u32,
}

impl Choice {
    pub fn new(share: f64, salt: u32) -> Self {
        let hashes = (share * 2f64.powi(32)).round() as u64;
        // Mixed, so that salts which count up make unrelated choices.
        Self { limit: u32::try_from(hashes.saturating_sub(1)).unwrap_or(u32::MAX), seed: mix(!salt, 0) }
    }

    /// The limit is its low half.
    pub fn word(self) -> u64 {
        u64::from(self.seed) << 32 | u64::from(self.limit)
    }

    pub fn takes(self, [x, y, z]: [u32; 3]) -> bool {
        let row = z.wrapping_mul(SIDE).wrapping_add(y);
        mix(row.wrapping_mul(ROW_FACTOR).wrapping_add(self.seed), x) <= self.limit
    }
}

/// `x` joins in the first round.
fn mix(start: u32, x: u32) -> u32 {
    let rounds = ROUNDS.into_iter().zip([x, 0, 0]);
    rounds.fold(start, |hash, ((shift, factor), x)| (hash ^ hash >> shift ^ x).wrapping_mul(factor))
}
