//! Other exporters' metrics, under their names and in their units, for the dashboards that were made for them.
//!
//! A reading that failed is left out, where they give 0. Nothing is allocated once the buffers have grown.

mod dcgm;
mod nv_monitor;

use std::fmt::{self, Write};
use std::str::FromStr;

use anyhow::{Error, Result, bail};

use crate::model::snapshot::Snapshot;

const GAUGE: &str = "gauge";
const COUNTER: &str = "counter";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compat {
    NvMonitor,
    Dcgm,
}

impl FromStr for Compat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match &*text.trim().to_ascii_lowercase().replace('_', "-") {
            "nv-monitor" => Ok(Self::NvMonitor),
            "dcgm" | "dcgm-exporter" => Ok(Self::Dcgm),
            _ => bail!("{text:?} is neither nv-monitor nor dcgm"),
        }
    }
}

#[derive(Debug)]
pub struct Renderer {
    nv_monitor: bool,
    dcgm: Option<dcgm::Renderer>,
}

impl Renderer {
    pub fn new(wanted: &[Compat]) -> Self {
        let dcgm = if wanted.contains(&Compat::Dcgm) { Some(dcgm::Renderer::default()) } else { None };
        Self { nv_monitor: wanted.contains(&Compat::NvMonitor), dcgm }
    }

    /// Adds to `out`, in Prometheus's text format.
    pub fn render(&mut self, snapshot: &Snapshot, out: &mut String) {
        if self.nv_monitor {
            nv_monitor::render(snapshot, out);
        }
        if let Some(dcgm) = &mut self.dcgm {
            dcgm.render(snapshot, out);
        }
    }
}

/// A metric whose heading has been written.
struct Family<'a> {
    out: &'a mut String,
    name: &'a str,
    decimals: usize,
}

impl<'a> Family<'a> {
    fn new(out: &'a mut String, name: &'a str, kind: &str, decimals: usize, help: &str) -> Self {
        let _ = write!(out, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Self { out, name, decimals }
    }

    /// `labels` come with their braces.
    fn add(&mut self, labels: impl fmt::Display, value: Option<f64>) -> &mut Self {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            let _ = writeln!(self.out, "{}{labels} {value:.*}", self.name, self.decimals);
        }
        self
    }
}
