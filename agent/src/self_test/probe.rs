//! The things that `doctor` and the self-test do in a child process, because a sick driver can hang or crash its
//! caller.

use anyhow::Result;
use clap::ValueEnum;

use super::child::{ourselves, output};
use crate::cuda::Gpu;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Probe {
    /// Prints the driver's version and its GPUs.
    Driver,
    /// Fails unless the first file of LD_PRELOAD is loaded.
    Library,
    /// Prints the PTX of the self-test's cases.
    Source,
    /// Runs the self-test's kernels, and prints a digest of each one's output.
    Kernels,
    /// Keeps a GPU busy.
    Compete,
    /// Runs the self-test on the GPUs that need it and have no verdict, and prints all records.
    Untested,
    /// Fails unless a libcupti of a known version loads.
    Cupti,
}

impl Probe {
    /// The arguments with which the `warpmeter` command performs it.
    pub fn arguments(self) -> [&'static str; 3] {
        let name = match self {
            Self::Driver => "driver",
            Self::Library => "library",
            Self::Source => "source",
            Self::Kernels => "kernels",
            Self::Compete => "compete",
            Self::Untested => "untested",
            Self::Cupti => "cupti",
        };
        ["doctor", "--probe", name]
    }
}

/// The newest CUDA that it supports, and its GPUs.
pub fn ask_the_driver() -> Result<(i32, Vec<Gpu>)> {
    Ok(serde_json::from_str(&output(ourselves()?.args(Probe::Driver.arguments()))?)?)
}
