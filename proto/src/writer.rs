//! The library's side of a region.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::calls::Operation;
use crate::launch_counter::LaunchCounter;
use crate::layout::{self, DoubleBuffer, Layout, StackTable, device, frame, header, kernel, node, shape, site};
use crate::mapping::WritableMapping;
use crate::records::{Device, DeviceId, KernelId, Origin, Process, Shape, ShapeId};
use crate::samples::Samples;
use crate::stacks::{Frame, FrameId, Site, SiteId, StackId, StackNode};
use crate::windows::Windows;

const LAYOUT: Layout = Layout::CURRENT;
/// The names of frames may take this much of the text area, which leaves the rest to kernels.
const MAX_FRAME_TEXT_WORDS: usize = layout::TEXT_WORDS / 16;

fn stack_word(stack: Option<StackId>) -> u64 {
    stack.map_or(0, |id| id as u64 + 1)
}

/// Adds records and samples to a region. A record is written before the count that shows it.
#[derive(Debug)]
pub struct Writer {
    mapping: Arc<WritableMapping>,
    counter: LaunchCounter,
    text_words: usize,
    frame_text_words: usize,
    phrases: HashMap<String, u64>,
}

impl Writer {
    /// Makes a region, and the file to offer. Nobody can resize it or map it for writing again.
    pub fn create(process: &Process) -> io::Result<(Self, OwnedFd)> {
        // Growing a file past `ulimit -f` would kill the program with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < LAYOUT.bytes() as u64) {
            return Err(Errno::FBIG.into());
        }
        let file = fs::memfd_create("warpmeter", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, LAYOUT.bytes() as u64)?;
        let mapping = Arc::new(WritableMapping::new(file.as_fd())?);
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        match fs::fcntl_add_seals(&file, seals | SealFlags::FUTURE_WRITE) {
            // Linux before 5.1 lacks the seal against writing.
            Err(Errno::INVAL) => fs::fcntl_add_seals(&file, seals)?,
            sealed => sealed?,
        }

        let counter = LaunchCounter::new(Arc::clone(&mapping));
        let mut writer = Self { mapping, counter, text_words: 0, frame_text_words: 0, phrases: HashMap::new() };
        let name = writer.text(&process.name).unwrap_or(0);
        writer.store(header::MAGIC, layout::MAGIC);
        writer.store(header::VERSION, layout::VERSION);
        for (at, appended) in LAYOUT.to_header() {
            writer.store(at, appended as u64);
        }
        writer.store(header::NAME, name);
        writer.store(header::STARTED, process.started_unix_nanos);
        writer.store(header::EXACT, process.exact.map_or(0, |exact| exact as u64));
        Ok((writer, file))
    }

    pub fn counter(&self) -> LaunchCounter {
        self.counter.clone()
    }

    /// `None` when the region is full, as for the other records.
    pub fn add_device(&mut self, record: &Device) -> Option<DeviceId> {
        let id = self.next(header::DEVICES, layout::MAX_DEVICES)?;
        let (at, name) = (LAYOUT.device(id).start, self.text(&record.name)?);
        let uuid = u128::from_le_bytes(record.uuid);
        self.store(at + device::UUID, uuid as u64);
        self.store(at + device::UUID + 1, (uuid >> 64) as u64);
        self.store(at + device::NAME, name);
        self.store(at + device::CAPABILITY, record.capability.into());
        self.store(at + device::SMS, record.sms.into());
        self.publish(header::DEVICES, id as u64 + 1);
        Some(id)
    }

    pub fn add_kernel(&mut self, device: DeviceId, symbol: &str, origin: Origin) -> Option<KernelId> {
        let id = self.next(header::KERNELS, layout::MAX_KERNELS)?;
        let (at, symbol) = (LAYOUT.kernel(id).start, self.text(symbol)?);
        self.store(at + kernel::DEVICE, device as u64);
        self.store(at + kernel::SYMBOL, symbol);
        self.store(at + kernel::ORIGIN, origin as u64);
        self.publish(header::KERNELS, id as u64 + 1);
        Some(id)
    }

    pub fn add_shape(&mut self, record: &Shape) -> Option<ShapeId> {
        let id = self.next(header::SHAPES, layout::MAX_SHAPES)?;
        let at = LAYOUT.shape(id).start;
        self.store(at + shape::KERNEL, record.kernel as u64);
        self.store(at + shape::BLOCKS, record.blocks);
        self.store(at + shape::THREADS, record.threads.into());
        self.store(at + shape::THEORETICAL_OCCUPANCY, record.theoretical_occupancy.map_or(0, f64::to_bits));
        self.store(at + shape::LIMITER, record.limiter.map_or(0, |limiter| limiter as u64));
        self.store(at + shape::IS_OUTSIDE_CALLS, record.is_outside_calls.into());
        self.publish(header::SHAPES, id as u64 + 1);
        Some(id)
    }

    /// Corrects a kernel that was first taken for the program's own. Readers reread its origin once it has a reason.
    pub fn set_origin(&mut self, id: KernelId, origin: Origin) {
        self.store(LAYOUT.kernel(id).start + kernel::ORIGIN, origin as u64);
    }

    /// Says why a kernel's launches are not counted.
    pub fn set_reason(&mut self, id: KernelId, reason: &str) {
        self.publish_phrase(LAYOUT.kernel(id).start + kernel::REASON, reason);
    }

    /// Says what the library calls that launch a kernel compute. Readers see its [`CallTotals`](crate::CallTotals) from
    /// then on. Each change uses up some of the text area.
    pub fn set_operation(&mut self, id: KernelId, operation: Operation) {
        if let Some(reference) = self.bytes(operation.to_words().map(u64::to_le_bytes).as_flattened()) {
            self.publish(LAYOUT.kernel(id).start + kernel::OPERATION, reference);
        }
    }

    /// Says why the process has no new windows of hardware counters. An empty note clears it.
    pub fn set_windows_note(&mut self, note: &str) {
        self.publish_phrase(header::WINDOWS_NOTE, note);
    }

    fn publish_phrase(&mut self, at: usize, phrase: &str) {
        if let Some(text) = self.phrase(phrase) {
            self.publish(at, text);
        }
    }

    /// Phrases are interned, so that repeating one uses up no text area.
    fn phrase(&mut self, phrase: &str) -> Option<u64> {
        if let Some(known) = self.phrases.get(phrase) {
            return Some(*known);
        }
        let text = self.text(phrase)?;
        self.phrases.insert(phrase.to_owned(), text);
        Some(text)
    }

    pub fn add_frame(&mut self, record: &Frame) -> Option<FrameId> {
        self.next(StackTable::Frames.count_at(), layout::MAX_STACK_RECORDS)?;
        let (file, function, line, is_native) = match record {
            Frame::Python { file, function, line } => (file, function, u64::from(*line), 0),
            Frame::Native { object, build_id, address } => (object, build_id, *address, 1),
        };
        if self.frame_text_words >= MAX_FRAME_TEXT_WORDS {
            return None;
        }
        let before = self.text_words;
        let (file, function) = (self.phrase(file)?, self.phrase(function)?);
        self.frame_text_words += self.text_words - before;
        let fields =
            [(frame::FILE, file), (frame::FUNCTION, function), (frame::LINE, line), (frame::IS_NATIVE, is_native)];
        self.add_stack_record(StackTable::Frames, &fields)
    }

    pub fn add_stack_node(&mut self, record: StackNode) -> Option<StackId> {
        let fields = [(node::CALLER, stack_word(record.caller)), (node::FRAME, record.frame as u64)];
        self.add_stack_record(StackTable::Nodes, &fields)
    }

    pub fn add_site(&mut self, record: Site) -> Option<SiteId> {
        let fields = [(site::SAMPLED, record.sampled.to_word()), (site::STACK, stack_word(record.stack))];
        self.add_stack_record(StackTable::Sites, &fields)
    }

    pub fn add_weight(&mut self, id: SiteId, weight: f64) {
        let at = LAYOUT.stack_record(StackTable::Sites, id).start + site::WEIGHT;
        self.store(at, (f64::from_bits(self.load(at)) + weight).to_bits());
    }

    /// `fields` are offsets and their values.
    fn add_stack_record(&mut self, table: StackTable, fields: &[(usize, u64)]) -> Option<usize> {
        let id = self.next(table.count_at(), layout::MAX_STACK_RECORDS)?;
        for (offset, value) in fields {
            self.store(LAYOUT.stack_record(table, id).start + offset, *value);
        }
        self.publish(table.count_at(), id as u64 + 1);
        Some(id)
    }

    /// `None` for a shape whose samples were damaged.
    pub fn samples(&self, id: ShapeId) -> Option<Samples> {
        let buffer = LAYOUT.samples(id);
        let current = buffer.copy(self.load(buffer.generation_at));
        Samples::from_words(&std::array::from_fn(|i| self.load(current.start + i)), LAYOUT)
    }

    /// Changes a shape's samples. Readers see the whole change or none of it.
    pub fn update_samples(&mut self, id: ShapeId, change: impl FnOnce(&mut Samples)) {
        let mut samples = self.samples(id).unwrap_or_default();
        change(&mut samples);
        self.publish_copy(LAYOUT.samples(id), &samples.to_words());
    }

    /// Replaces a device's windows. Readers see the whole change or none of it.
    pub fn set_windows(&mut self, id: DeviceId, windows: &Windows) {
        let at = LAYOUT.device(id).start + device::WINDOWS;
        let mut reference = self.load(at);
        if reference == 0 {
            reference = self.text(&"\0".repeat(2 * size_of::<u64>() * layout::windows::WORDS)).unwrap_or(0);
        }
        let Some(buffer) = LAYOUT.windows(id, reference) else { return };
        self.publish_copy(buffer, &windows.to_words());
        self.publish(at, reference);
    }

    /// The writer's half of the seqlock.
    fn publish_copy(&self, buffer: DoubleBuffer, words: &[u64]) {
        let next = self.load(buffer.generation_at) + 1;
        // A reader that sees one of these stores must also see that its generation has passed.
        fence(Release);
        for (i, word) in words.iter().enumerate() {
            self.store(buffer.copy(next).start + i, *word);
        }
        self.publish(buffer.generation_at, next);
    }

    fn next(&self, count: usize, limit: usize) -> Option<usize> {
        Some(self.load(count) as usize).filter(|id| *id < limit)
    }

    fn text(&mut self, text: &str) -> Option<u64> {
        self.bytes(&text.as_bytes()[..text.len().min(layout::MAX_TEXT)])
    }

    fn bytes(&mut self, bytes: &[u8]) -> Option<u64> {
        let (first, words) = (self.text_words, bytes.len().div_ceil(8));
        if first + words > layout::TEXT_WORDS {
            return None;
        }
        for (i, chunk) in bytes.chunks(8).enumerate() {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.store(LAYOUT.text_start() + first + i, u64::from_le_bytes(word));
        }
        self.text_words += words;
        Some(layout::text_ref(first, bytes.len()))
    }

    fn load(&self, at: usize) -> u64 {
        self.mapping.words()[at].load(Relaxed)
    }

    fn store(&self, at: usize, value: u64) {
        self.mapping.words()[at].store(value, Relaxed);
    }

    fn publish(&self, at: usize, value: u64) {
        self.mapping.words()[at].store(value, Release);
    }
}
