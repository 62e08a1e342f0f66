//! Which of attention's scores a causal mask or a sliding window keeps.
//!
//! A graph spells such a mask out: it generates each score's row and column, adds scalars to them, compares the two, and
//! selects by the outcome. Those operations are evaluated symbolically, which gives the band of diagonals that is kept.

use std::collections::HashMap;

use super::Descriptor;
use super::names::{attribute as at, descriptor, pointwise};
use super::tiles::Band;

/// Longer chains of operations are not followed.
const MAX_DEPTH: usize = 6;
const ROW_AXIS: i64 = 2;
const COLUMN_AXIS: i64 = 3;

/// A number that the program passes by value, in a variant pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub id: i64,
    /// A `cudnnDataType_t`.
    pub data_type: i32,
}

/// So many times a score's row and its column, plus a constant and some scalars, each with its factor.
#[derive(Clone, Default)]
struct Linear {
    row: f64,
    column: f64,
    constant: f64,
    scalars: Vec<(Scalar, f64)>,
}

impl Linear {
    fn plus(mut self, factor: f64, other: Self) -> Self {
        self.scalars.extend(other.scalars.into_iter().map(|(scalar, its)| (scalar, factor * its)));
        let constant = self.constant + factor * other.constant;
        Self { row: self.row + factor * other.row, column: self.column + factor * other.column, constant, ..self }
    }
}

impl Descriptor {
    pub(super) fn pointwise_mode(&self) -> Option<i32> {
        Some(self.child(at::OPERATION_POINTWISE_PW_DESCRIPTOR)?.number(at::POINTWISE_MODE)? as i32)
    }
}

/// The pointwise operations, by the id of the tensor that each makes.
struct Producers<'a>(HashMap<i64, &'a Descriptor>);

impl<'a> Producers<'a> {
    fn of(&self, tensor: &Descriptor) -> Option<&'a Descriptor> {
        self.0.get(&tensor.number(at::TENSOR_UNIQUE_ID)?).copied()
    }

    /// The first operand plus `factor` times the second.
    fn combine(&self, operation: &Descriptor, factor: f64, depth: usize) -> Option<Linear> {
        let operand = |name| self.evaluate(operation.child(name)?, depth.checked_sub(1)?);
        Some(operand(at::OPERATION_POINTWISE_XDESC)?.plus(factor, operand(at::OPERATION_POINTWISE_BDESC)?))
    }

    /// `None` if it depends on anything else, such as a length on the device.
    fn evaluate(&self, tensor: &Descriptor, depth: usize) -> Option<Linear> {
        if tensor.number(at::TENSOR_IS_BY_VALUE).is_some_and(|it| it != 0) {
            let scalar = Scalar {
                id: tensor.number(at::TENSOR_UNIQUE_ID)?,
                data_type: tensor.number(at::TENSOR_DATA_TYPE)? as i32,
            };
            return Some(Linear { scalars: vec![(scalar, 1.0)], ..Linear::default() });
        }
        let operation = self.of(tensor)?;
        match operation.pointwise_mode()? {
            pointwise::ADD => self.combine(operation, 1.0, depth),
            pointwise::SUB => self.combine(operation, -1.0, depth),
            pointwise::GEN_INDEX => {
                match operation.child(at::OPERATION_POINTWISE_PW_DESCRIPTOR)?.number(at::POINTWISE_AXIS)? {
                    ROW_AXIS => Some(Linear { row: 1.0, ..Linear::default() }),
                    COLUMN_AXIS => Some(Linear { column: 1.0, ..Linear::default() }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// For a selection: what is at least 0 for the scores that it keeps, if those lie on one side of a diagonal.
    fn bound(&self, selection: &Descriptor) -> Option<Linear> {
        let comparison = self.of(selection.child(at::OPERATION_POINTWISE_TDESC)?)?;
        let (sign, least) = match comparison.pointwise_mode()? {
            pointwise::CMP_GE => (1.0, 0.0),
            pointwise::CMP_GT => (1.0, 1.0),
            pointwise::CMP_LE => (-1.0, 0.0),
            pointwise::CMP_LT => (-1.0, 1.0),
            _ => return None,
        };
        let bound =
            Linear { constant: -least, ..Linear::default() }.plus(sign, self.combine(comparison, -1.0, MAX_DEPTH)?);
        // With a scalar as its first operand, it would keep the scores where the comparison fails.
        let keeps_first =
            selection.child(at::OPERATION_POINTWISE_XDESC)?.number(at::TENSOR_IS_BY_VALUE).unwrap_or(0) == 0;
        if keeps_first && bound.row.abs() == 1.0 && bound.column == -bound.row { Some(bound) } else { None }
    }
}

pub struct Mask {
    /// For each selection, its bound if that is understood.
    bounds: Vec<Option<Linear>>,
}

impl Mask {
    pub(super) fn of(operations: &[&Descriptor]) -> Self {
        let pointwise = || operations.iter().copied().filter(|it| it.kind == descriptor::OPERATION_POINTWISE);
        let result =
            |operation: &Descriptor| operation.child(at::OPERATION_POINTWISE_YDESC)?.number(at::TENSOR_UNIQUE_ID);
        let producers = Producers(pointwise().filter_map(|it| Some((result(it)?, it))).collect());
        let selections = pointwise().filter(|it| it.pointwise_mode() == Some(pointwise::BINARY_SELECT));
        Self { bounds: selections.map(|it| producers.bound(it)).collect() }
    }

    pub(super) fn needs_scalars(&self) -> bool {
        self.bounds.iter().flatten().any(|bound| !bound.scalars.is_empty())
    }

    /// The scores that are kept, and whether the mask may hide more in a way that is not understood.
    pub(super) fn band(&self, value: &dyn Fn(Scalar) -> Option<f64>) -> (Band, bool) {
        let (Band { mut least, mut most }, mut is_upper_bound) = (Band::ALL, false);
        for bound in &self.bounds {
            let offset = |bound: &Linear| {
                bound
                    .scalars
                    .iter()
                    .try_fold(bound.constant, |sum, (scalar, factor)| Some(sum + factor * value(*scalar)?))
            };
            match bound.as_ref().and_then(|bound| Some((bound.row > 0.0, offset(bound)?))) {
                Some((true, offset)) => most = most.min(offset),
                Some((false, offset)) => least = least.max(-offset),
                None => is_upper_bound = true,
            }
        }
        (Band { least, most }, is_upper_bound)
    }
}
