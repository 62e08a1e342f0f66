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
        let mut launches = PACKAGES.map(|(framework, _)| (framework, 0_u64));
        for kernel in &process.kernels {
            let maker = Self::that_made(kernel);
            if let Some((_, count)) = launches.iter_mut().find(|(framework, _)| Some(*framework) == maker) {
                *count = count.saturating_add(kernel.totals.launches);
            }
        }
        let by_kernels = launches.into_iter().filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count);
        let files = || process.call_tree.iter().flat_map(|tree| &tree.frames).filter_map(|frame| frame.file.as_deref());
        let by_files = || PACKAGES.into_iter().find(|(_, folder)| files().any(|file| file.contains(folder)));
        by_kernels.map(|(framework, _)| framework).or_else(|| Some(by_files()?.0)).unwrap_or(Self::Cuda)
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
