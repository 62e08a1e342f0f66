//! The work that cuDNN's attention kernels execute. They compute the scores in whole tiles, so they do more than the
//! formula says where a size is not a multiple of the tile's, and less where a mask hides a whole tile.
//!
//! The tiles are those that give Nsight Compute's FLOPs on Hopper.

/// The keys in a tile.
const TILE_COLUMNS: u64 = 128;
/// The queries in a tile: forward, backward, and forward with one query for each head, as in decoding.
const FORWARD_ROWS: u64 = 128;
const BACKWARD_ROWS: u64 = 64;
const DECODING_ROWS: u64 = 16;
/// A head's width is padded to a multiple of this.
const WIDTH_STEP: u64 = 64;
/// Of more rows of tiles than this, an evenly spaced sample is taken, so that the time for one call is bounded.
const MAX_TILE_ROWS: u64 = 64;

/// The diagonals that a mask keeps: the scores whose column less its row is from `least` to `most`.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub least: f64,
    pub most: f64,
}

impl Band {
    pub const ALL: Self = Self { least: f64::NEG_INFINITY, most: f64::INFINITY };
}

/// The sizes of one head's attention. Its scores have a row for each query and a column for each key.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub is_forward: bool,
    pub rows: u64,
    pub columns: u64,
    pub width: u64,
    /// How many heads have the same keys.
    pub group: u64,
}

impl Head {
    /// The multiply-adds that are executed, for each one in the formula of attention without a mask.
    pub fn executed_share(&self, band: Band) -> f64 {
        let padding = |size: u64, step: u64| (size.max(1).div_ceil(step) as f64 * step as f64) / size.max(1) as f64;
        let (tile_rows, row_padding) = match (self.is_forward, self.rows) {
            // The queries of a group's heads fill one tile together.
            (true, 1) => (DECODING_ROWS, padding(self.group, DECODING_ROWS)),
            (true, _) => (FORWARD_ROWS, padding(self.rows, FORWARD_ROWS)),
            (false, _) => (BACKWARD_ROWS, padding(self.rows, BACKWARD_ROWS)),
        };
        let padded = row_padding * padding(self.columns, TILE_COLUMNS) * padding(self.width, WIDTH_STEP);
        padded * self.touched_share(tile_rows, band)
    }

    /// The share of the tiles that have a score within the band, if each has so many rows.
    fn touched_share(&self, height: u64, Band { least, most }: Band) -> f64 {
        let (down, across) = (self.rows.div_ceil(height).max(1), self.columns.div_ceil(TILE_COLUMNS).max(1));
        let tile_of = |column: f64| (column / TILE_COLUMNS as f64).floor();
        let touched = |tile_row: u64| {
            let (top, bottom) = ((tile_row * height) as f64, self.rows.min((tile_row + 1) * height) as f64 - 1.0);
            let (first, last) = ((top + least).max(0.0), (bottom + most).min(self.columns as f64 - 1.0));
            if first <= last { tile_of(last) - tile_of(first) + 1.0 } else { 0.0 }
        };
        let taken = down.min(MAX_TILE_ROWS);
        let sum: f64 = (0..taken).map(|index| touched((2 * index + 1) * down / (2 * taken))).sum();
        sum / (taken as f64 * across as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::CounterRng;

    const CAUSAL: Band = Band { most: 0.0, ..Band::ALL };

    /// The FLOPs are Nsight Compute's, for 24 heads in bf16 on an H200, forward and backward.
    #[test]
    fn it_gives_the_flops_that_were_measured() {
        for (rows, columns, width, group, band, measured) in [
            (16, 16, 64, 1, Band::ALL, &[100_663_296, 125_829_120][..]),
            (200, 200, 64, 1, Band::ALL, &[402_653_184, 1_006_632_960]),
            (200, 200, 128, 1, CAUSAL, &[603_979_776, 1_509_949_440]),
            (300, 300, 64, 1, CAUSAL, &[603_979_776, 1_132_462_080]),
            (70, 300, 128, 1, Band::ALL, &[603_979_776, 1_509_949_440]),
            (1, 500, 128, 1, Band::ALL, &[100_663_296]),
            (1, 500, 128, 4, Band::ALL, &[25_165_824]),
            (4, 130, 64, 1, Band::ALL, &[201_326_592]),
            (130, 130, 256, 1, Band::ALL, &[1_610_612_736]),
            (200, 200, 80, 1, Band::ALL, &[805_306_368, 2_013_265_920]),
            (1024, 1024, 64, 1, CAUSAL, &[3_623_878_656, 9_059_696_640]),
        ] {
            for ((is_forward, products), flops) in [(true, 2), (false, 5)].into_iter().zip(measured) {
                let head = Head { is_forward, rows, columns, width, group };
                let formula = (24 * 2 * products * rows * columns * width) as f64;
                assert_eq!((formula * head.executed_share(band)).round() as u64, *flops, "{head:?} {band:?}");
            }
        }
    }

    #[test]
    fn the_touched_tiles_are_those_with_a_kept_score() {
        let rng = CounterRng::keyed(1_u64);
        let mut draws = (0..).map(|index| rng.draw(index));
        let mut below = |limit: u64| (draws.next().unwrap().fraction() * limit as f64) as u64;
        for height in [FORWARD_ROWS, BACKWARD_ROWS].repeat(30) {
            let (rows, columns) = (1 + below(700), 1 + below(700));
            let least = below(900) as i64 - 700;
            let most = least + below(900) as i64;
            let scores = (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
            let kept = scores.filter(|(row, column)| (least..=most).contains(&(*column as i64 - *row as i64)));
            let across = columns.div_ceil(TILE_COLUMNS);
            let mut tiles = vec![false; (rows.div_ceil(height) * across) as usize];
            kept.for_each(|(row, column)| tiles[(row / height * across + column / TILE_COLUMNS) as usize] = true);
            let wanted = tiles.iter().filter(|it| **it).count() as f64 / tiles.len() as f64;
            let head = Head { is_forward: true, rows, columns, width: 64, group: 1 };
            let band = Band { least: least as f64, most: most as f64 };
            assert_eq!(head.touched_share(height, band), wanted, "{head:?} {band:?}");
        }
    }

    #[test]
    fn a_long_causal_mask_leaves_half() {
        let share =
            Head { is_forward: true, rows: 1 << 20, columns: 1 << 20, width: 64, group: 1 }.executed_share(CAUSAL);
        assert!((share - 0.5).abs() < 0.001, "{share}");
    }
}
