//! Why there are no counters, in words for the user.

use std::ffi::CStr;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoLibrary,
    /// With what `cuptiGetVersion` gave.
    UnknownVersion(u32),
    NoPermission,
    HeldByAnother,
    UnsupportedGpu,
    /// The metrics would need kernels to be replayed.
    SeveralPasses,
    /// This window has no counts. The next one may.
    WindowLost,
    Leak,
    UnderMps,
    SeveralContexts,
    NeverIdle,
    ContextEnded,
    Failed {
        call: &'static CStr,
        status: u32,
    },
}

/// The values of `CUptiResult` that have a reason of their own.
pub(super) const KNOWN: [(u32, &str, Reason); 13] = [
    (26, "HARDWARE_BUSY", Reason::HeldByAnother),
    (27, "NOT_SUPPORTED", Reason::UnsupportedGpu),
    (33, "VIRTUALIZED_DEVICE_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (35, "INSUFFICIENT_PRIVILEGES", Reason::NoPermission),
    (36, "OLD_PROFILER_API_INITIALIZED", Reason::HeldByAnother),
    (39, "MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", Reason::HeldByAnother),
    (40, "VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES", Reason::NoPermission),
    (41, "CONFIDENTIAL_COMPUTING_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (42, "CMP_DEVICE_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (43, "MIG_DEVICE_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (44, "SLI_DEVICE_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (45, "WSL_DEVICE_NOT_SUPPORTED", Reason::UnsupportedGpu),
    (46, "INVALID_CHIP_NAME", Reason::UnsupportedGpu),
];

impl Reason {
    /// Whether a later try is worth its cost.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::HeldByAnother | Self::WindowLost | Self::Leak | Self::SeveralContexts | Self::NeverIdle)
    }

    pub(super) fn check(call: &'static CStr, status: u32) -> Result<(), Self> {
        match status {
            0 => Ok(()),
            _ => Err(KNOWN.iter().find(|known| known.0 == status).map_or(Self::Failed { call, status }, |it| it.2)),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary => write!(f, "CUDA 13's libcupti was not found, and WARPMETER_CUPTI names none"),
            Self::UnknownVersion(version) => write!(f, "libcupti has version {version}, which is not known"),
            Self::NoPermission => write!(f, "the driver does not let this user read the counters"),
            Self::HeldByAnother => write!(f, "a profiler, DCGM or another process holds the counters"),
            Self::UnsupportedGpu => write!(f, "libcupti cannot read the counters of this GPU as it is set up"),
            Self::SeveralPasses => write!(f, "this GPU cannot count the metrics without replaying kernels"),
            Self::WindowLost => write!(f, "libcupti gave no counts for a window"),
            Self::Leak => write!(f, "a window counted more blocks than the process launched, perhaps another's"),
            Self::UnderMps => write!(f, "the process runs under MPS, where the counters are shared"),
            Self::SeveralContexts => write!(f, "the process has several contexts on one GPU, and a window sees one"),
            Self::NeverIdle => write!(f, "the GPU was not known to be idle in time for a window's edge"),
            Self::ContextEnded => write!(f, "a context ended inside a window"),
            Self::Failed { call, status } => write!(f, "{} gave CUPTI error {status}", call.to_string_lossy()),
        }
    }
}
