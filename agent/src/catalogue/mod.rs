//! Every exported metric's name, unit, kind and help. All outputs and docs/metrics.md read these.

/// Defines each metric, and `$list` of them all.
macro_rules! metrics {
    ($list:ident, $group:ident: $($id:ident = $name:literal, $kind:ident, $unit:literal, $help:literal;)*) => {
        $(#[doc = $help]
        pub const $id: Metric = Metric { name: $name, unit: $unit, kind: Kind::$kind, help: $help, group: Group::$group };)*
        pub(super) const $list: &[&Metric] = &[$(&$id),*];
    };
}

mod devices;
mod host;
mod own;
mod processes;

use std::str::FromStr;

pub use self::devices::*;
pub use self::host::*;
pub use self::own::*;
pub use self::processes::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gauge,
    /// Never goes down, but for a reset of what it counts.
    Counter,
    /// An amount that can be added across series, and may go down.
    UpDownCounter,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    /// In UCUM, as OpenTelemetry asks.
    pub unit: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    pub group: Group,
}

impl Metric {
    /// Whether it is a counter of the aggregator's own. A process's began with the process, and the others
    /// with the host or the driver.
    pub fn starts_at_zero(&self) -> bool {
        [&XIDS, &SOURCE_FAILURES, &FILE_LOST, &OTLP_POINTS].contains(&self)
    }
}

/// Metrics that are switched off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Group {
    Process,
    Kernel,
    Device,
    DeviceDetail,
    Health,
    Host,
    Core,
    Network,
    Disk,
    Source,
}

impl Group {
    pub const ALL: [(Self, &str); 10] = [
        (Self::Process, "process"),
        (Self::Kernel, "kernel"),
        (Self::Device, "device"),
        (Self::DeviceDetail, "device_detail"),
        (Self::Health, "health"),
        (Self::Host, "host"),
        (Self::Core, "core"),
        (Self::Network, "network"),
        (Self::Disk, "disk"),
        (Self::Source, "source"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        let names = || Self::ALL.map(|(_, name)| name).join(", ");
        found.map(|(group, _)| group).ok_or_else(|| format!("{text:?} is not a group of metrics: they are {}", names()))
    }
}

impl TryFrom<String> for Group {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The groups that are on. The default is all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Groups {
    off: u32,
}

impl Groups {
    pub const ALL: Self = Self { off: 0 };

    #[must_use]
    pub fn without(self, group: Group) -> Self {
        Self { off: self.off | 1 << group as u32 }
    }

    pub fn has(self, group: Group) -> bool {
        self.off & 1 << group as u32 == 0
    }
}

/// All metrics, under the headings of the reference page. Those of a section are in one group.
pub fn sections() -> Vec<(&'static str, Vec<&'static Metric>)> {
    let metrics = |sums: Sums| sums.iter().map(|(_, metric)| metric);
    vec![
        ("A process on a device", ON_A_DEVICE.iter().copied().chain(metrics(PROCESS_SUMS)).collect()),
        ("A whole process", WHOLE_PROCESS.to_vec()),
        (
            "Hardware counters of a process on a device",
            HARDWARE_COUNTERS.iter().copied().chain(metrics(COUNTERS_SUMS)).collect(),
        ),
        ("A kernel", metrics(KERNEL_SUMS).collect()),
        ("A device", DEVICE.to_vec()),
        ("A device in detail", DEVICE_DETAIL.to_vec()),
        ("Health", [DEVICE_HEALTH, HEALTH].concat()),
        ("The host", HOST.to_vec()),
        ("A core", CORE.to_vec()),
        ("A network interface or RDMA port", NETWORK.to_vec()),
        ("A disk or file system", DISK.to_vec()),
        ("A source", SOURCE.to_vec()),
    ]
}
