//! Tells which framework a process uses its GPU through, so that advice can be given in that framework's terms.

use crate::model::snapshot::{Kernel, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    PyTorch,
    Jax,
    CuPy,
    /// CUDA's own calls, from any language.
    Cuda,
}

/// Each with the folder of its package. An environment may have the package's name too, so the path must say more.
const PACKAGES: [(Framework, &str); 3] = [
    (Framework::PyTorch, "-packages/torch/"),
    (Framework::Jax, "-packages/jax/"),
    (Framework::CuPy, "-packages/cupy/"),
];

impl Framework {
    /// The one whose own kernels it launches most, or else one whose package is in its stacks. Kernels come first, since a
    /// JAX program may well load its data with PyTorch.
    pub fn of(process: &Process) -> Self {
        let launches = |framework: &Self| {
            let own = process.kernels.iter().filter(|kernel| Self::that_made(kernel) == Some(*framework));
            own.map(|kernel| kernel.totals.launches).fold(0, u64::saturating_add)
        };
        let by_kernels = PACKAGES.into_iter().map(|(it, _)| it).max_by_key(launches).filter(|it| launches(it) > 0);
        let files = || process.call_tree.iter().flat_map(|tree| &tree.frames).filter_map(|frame| frame.file.as_deref());
        let by_files = || PACKAGES.into_iter().find(|(_, folder)| files().any(|file| file.contains(folder)));
        by_kernels.or_else(|| Some(by_files()?.0)).unwrap_or(Self::Cuda)
    }

    /// The one that has written or generated a kernel, whose code the user then cannot change.
    pub fn that_made(kernel: &Kernel) -> Option<Self> {
        let (name, is_at_start) = (&kernel.name, |starts: &[&str]| starts.iter().any(|it| kernel.name.starts_with(it)));
        if name.contains("at::native") || is_at_start(&["triton_poi_", "triton_red_", "triton_per_"]) {
            Some(Self::PyTorch)
        } else if is_at_start(&["loop_", "input_", "gemm_"]) && name.contains("_fusion") {
            Some(Self::Jax)
        } else if is_at_start(&["cupy_"]) {
            Some(Self::CuPy)
        } else {
            None
        }
    }
}
