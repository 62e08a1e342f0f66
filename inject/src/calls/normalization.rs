//! A batch normalisation. It has few FLOPs but takes much of a convolutional network's time, which would otherwise be
//! unknown. Its count is that of the textbook's method, with each pass over the data as one multiply-add.

use warpmeter_proto::{Element, OperationKind};

use super::{Description, LibraryCall, Work, elements, sizes};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// It scales and shifts.
    Inference = 1,
    /// It also sums the values and their squares.
    Training = 3,
    /// It sums the gradients and their products with the values, and combines three terms.
    Backward = 4,
}

#[derive(Clone, Copy)]
pub struct Normalization<Extents> {
    pub pass: Pass,
    pub element: Element,
    pub extents: Extents,
}

impl<Extents: AsRef<[u64]>> LibraryCall for Normalization<Extents> {
    fn work(&self) -> Option<Work> {
        let outputs = elements(self.extents.as_ref());
        let inputs = if self.pass == Pass::Backward { 2.0 * outputs } else { outputs };
        Some(Work { multiply_adds: outputs * f64::from(self.pass as u8), inputs, outputs, is_upper_bound: false })
    }

    fn describe(&self) -> Option<Description> {
        Some(Description {
            kind: if self.pass == Pass::Backward { OperationKind::BatchNormGradient } else { OperationKind::BatchNorm },
            element: self.element,
            output_bits: self.element.bits(),
            sizes: sizes(self.extents.as_ref().iter().copied()),
            unaligned_size: None,
        })
    }
}
