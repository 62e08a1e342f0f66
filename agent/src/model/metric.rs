//! What describes a metric, and the groups in which metrics are switched off.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gauge,
    /// Never goes down, but for a reset of what it counts.
    Counter,
    /// An amount that can be added across series, and may go down.
    UpDownCounter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    /// In UCUM, as OpenTelemetry asks.
    pub unit: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    pub group: Group,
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
