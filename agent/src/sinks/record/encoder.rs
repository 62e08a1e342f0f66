//! Writes a frame's JSON as a stream: `[snapshot, counters]`, or a [`patch`](super::patch) of that.
//!
//! As a `Value`, a kernel takes several times the memory that the agent needs for it. So kernels become values one at a
//! time, and those of the snapshot before are kept as compressed text.

use std::io::{BufRead, BufReader, BufWriter, IntoInnerError, Write};
use std::mem;

use anyhow::Result;
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde_json::Value;

use super::patch::{LENGTH, MORE, between};
use crate::model::snapshot::{Kernel, Snapshot};

const PROCESSES: &str = "processes";
const KERNELS: &str = "kernels";

/// A snapshot, with each process's kernels set apart.
#[derive(Debug)]
pub struct Parts<Kernels = Vec<Kernel>> {
    /// Without its processes.
    snapshot: Value,
    counters: Value,
    processes: Vec<ProcessParts<Kernels>>,
}

#[derive(Debug)]
struct ProcessParts<Kernels> {
    /// Without its kernels.
    process: Value,
    kernels: Kernels,
}

/// What the next patch is made against.
pub type Base = Parts<PackedKernels>;

#[derive(Debug)]
pub struct PackedKernels {
    count: usize,
    /// A line of JSON for each, deflated.
    lines: Box<[u8]>,
}

impl Parts {
    pub fn of(mut snapshot: Snapshot) -> Result<Self> {
        let mut processes = Vec::new();
        for mut process in mem::take(&mut snapshot.processes) {
            let kernels = mem::take(&mut process.kernels);
            processes.push(ProcessParts { process: value_without(&process, KERNELS)?, kernels });
        }
        let counters = serde_json::to_value(&snapshot.counters)?;
        Ok(Self { snapshot: value_without(&snapshot, PROCESSES)?, counters, processes })
    }
}

impl Base {
    pub fn pack(parts: Parts) -> Result<Self> {
        let pack = |ProcessParts { process, kernels }: ProcessParts<Vec<Kernel>>| {
            Ok(ProcessParts { process, kernels: PackedKernels::of(&kernels)? })
        };
        let processes = parts.processes.into_iter().map(pack).collect::<Result<_>>()?;
        Ok(Self { snapshot: parts.snapshot, counters: parts.counters, processes })
    }
}

impl PackedKernels {
    fn of(kernels: &[Kernel]) -> Result<Self> {
        let mut text = BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::fast()));
        for kernel in kernels {
            serde_json::to_writer(&mut text, kernel)?;
            text.write_all(b"\n")?;
        }
        let lines = text.into_inner().map_err(IntoInnerError::into_error)?.finish()?;
        Ok(Self { count: kernels.len(), lines: lines.into() })
    }
}

pub fn whole(out: &mut dyn Write, now: &Parts) -> Result<()> {
    out.write_all(b"[")?;
    let mut snapshot = Object::begin(out)?;
    snapshot.extend(&now.snapshot)?;
    whole_processes(snapshot.field(PROCESSES)?, &now.processes)?;
    snapshot.end()?;
    out.write_all(b",")?;
    serde_json::to_writer(&mut *out, &now.counters)?;
    Ok(out.write_all(b"]")?)
}

fn whole_processes(out: &mut dyn Write, processes: &[ProcessParts<Vec<Kernel>>]) -> Result<()> {
    out.write_all(b"[")?;
    for (index, process) in processes.iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        whole_process(out, process)?;
    }
    Ok(out.write_all(b"]")?)
}

fn whole_process(out: &mut dyn Write, now: &ProcessParts<Vec<Kernel>>) -> Result<()> {
    let mut process = Object::begin(out)?;
    process.extend(&now.process)?;
    process.set(KERNELS, &now.kernels)?;
    process.end()
}

pub fn patch(out: &mut dyn Write, base: &Base, now: &Parts) -> Result<()> {
    let changes = between(&base.snapshot, &now.snapshot);
    if !changes.is_object() {
        return replace(out, |out| whole(out, now));
    }
    let mut pair = Object::begin(out)?;
    let mut snapshot = Object::begin(pair.field("0")?)?;
    snapshot.extend(&changes)?;
    let mut processes = Object::begin(snapshot.field(PROCESSES)?)?;
    for (index, (base, now)) in base.processes.iter().zip(&now.processes).enumerate() {
        patch_process(processes.field(&index.to_string())?, base, now)?;
    }
    match now.processes.get(base.processes.len()..) {
        None => processes.set(LENGTH, &now.processes.len())?,
        Some([]) => {}
        Some(added) => whole_processes(processes.field(MORE)?, added)?,
    }
    processes.end()?;
    snapshot.end()?;
    pair.set("1", &between(&base.counters, &now.counters))?;
    pair.end()
}

fn patch_process(
    out: &mut dyn Write,
    base: &ProcessParts<PackedKernels>,
    now: &ProcessParts<Vec<Kernel>>,
) -> Result<()> {
    let changes = between(&base.process, &now.process);
    if !changes.is_object() {
        return replace(out, |out| whole_process(out, now));
    }
    let mut process = Object::begin(out)?;
    process.extend(&changes)?;
    let mut kernels = Object::begin(process.field(KERNELS)?)?;
    let old_lines = BufReader::new(DeflateDecoder::new(&*base.kernels.lines)).lines();
    for (index, (old, kernel)) in old_lines.zip(&now.kernels).enumerate() {
        let (old, new) = (old?, serde_json::to_string(kernel)?);
        if old != new {
            kernels.set(&index.to_string(), &between(&old.parse()?, &new.parse()?))?;
        }
    }
    match now.kernels.get(base.kernels.count..) {
        None => kernels.set(LENGTH, &now.kernels.len())?,
        Some([]) => {}
        Some(added) => kernels.set(MORE, &added)?,
    }
    kernels.end()?;
    process.end()
}

/// The patch for an object that has gained or lost a field.
fn replace(out: &mut dyn Write, replacement: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    out.write_all(b"[")?;
    replacement(out)?;
    Ok(out.write_all(b"]")?)
}

fn value_without(object: &impl Serialize, key: &str) -> Result<Value> {
    let mut value = serde_json::to_value(object)?;
    if let Some(fields) = value.as_object_mut() {
        fields.remove(key);
    }
    Ok(value)
}

/// A JSON object that is being written.
struct Object<'a> {
    out: &'a mut dyn Write,
    is_empty: bool,
}

impl<'a> Object<'a> {
    fn begin(out: &'a mut dyn Write) -> Result<Self> {
        out.write_all(b"{")?;
        Ok(Self { out, is_empty: true })
    }

    /// Returns where to write its value.
    fn field(&mut self, key: &str) -> Result<&mut dyn Write> {
        if !self.is_empty {
            self.out.write_all(b",")?;
        }
        self.is_empty = false;
        serde_json::to_writer(&mut *self.out, key)?;
        self.out.write_all(b":")?;
        Ok(self.out)
    }

    fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        Ok(serde_json::to_writer(self.field(key)?, value)?)
    }

    fn extend(&mut self, object: &Value) -> Result<()> {
        object.as_object().into_iter().flatten().try_for_each(|(key, value)| self.set(key, value))
    }

    fn end(self) -> Result<()> {
        Ok(self.out.write_all(b"}")?)
    }
}
