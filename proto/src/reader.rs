//! An aggregator's side of a region. Any byte may be wrong, or change at any time.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::{fmt, io};

use rustix::fs::{self, SealFlags};
use rustix::mm::ProtFlags;

use crate::calls::{CallTotals, Operation};
use crate::flops::is_possible_amount;
use crate::layout::{
    self, DoubleBuffer, Layout, Record, StackTable, calls, device, frame, header, kernel, node, shape, site,
};
use crate::mapping::Mapping;
use crate::progress::Progress;
use crate::records::{Device, Kernel, Limiter, Origin, Process, Shape, Tally};
use crate::samples::Samples;
use crate::settings::Exact;
use crate::stacks::{Frame, Sampled, Site, StackId, StackNode};
use crate::wall_time::WallTimeTotals;
use crate::windows::Windows;

/// How often a record is read again while the writer keeps changing it.
const MAX_ATTEMPTS: usize = 16;
/// `statfs`'s type for hugetlbfs. The block size cannot tell it: on aarch64, ordinary pages may have 64 KiB too.
const HUGETLBFS: u32 = 0x9584_58F6;

/// Why an offered file is not read.
#[derive(Debug)]
pub enum OpenError {
    /// It could shrink, and reading it would then kill the reader.
    NotSealed,
    NotARegion,
    /// A later library wrote it.
    Version(u64),
    Io(io::Error),
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSealed => f.write_str("the shared memory is not sealed against shrinking"),
            Self::NotARegion => f.write_str("the file is not warpmeter's shared memory"),
            Self::Version(found) => write!(
                f,
                "the shared memory has version {found}, and this warpmeter reads version {}: upgrade it",
                layout::VERSION
            ),
            Self::Io(error) => write!(f, "the shared memory cannot be mapped: {error}"),
        }
    }
}

impl std::error::Error for OpenError {}

/// A read-only view of a region, which outlives the process that wrote it.
///
/// An honest writer only appends devices, kernels and shapes, so each needs reading once. Launches,
/// samples, reasons and tallies change. Read the count of shapes before that of kernels, and that
/// before the count of devices, and every index that a record holds is in range.
#[derive(Debug)]
pub struct Reader {
    mapping: Mapping,
    /// The writer's, as read once at the start.
    layout: Layout,
}

const HEADER: Record = Record { start: 0, words: header::WORDS };

impl Reader {
    pub fn open(file: impl AsFd) -> Result<Self, OpenError> {
        if !fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(OpenError::NotSealed);
        }
        // A hugetlbfs memfd can be sealed too, but a read of it faults when no huge page is free.
        let system = fs::fstatfs(&file).map_err(|error| OpenError::Io(error.into()))?;
        let huge = system.f_type as u32 == HUGETLBFS;
        let mut bytes = [[0; size_of::<u64>()]; header::WORDS];
        let length = rustix::io::pread(&file, bytes.as_flattened_mut(), 0).unwrap_or(0);
        let words = bytes.map(u64::from_ne_bytes);
        let has_version = length >= (header::VERSION + 1) * size_of::<u64>();
        if huge || !has_version || words[header::MAGIC] != layout::MAGIC {
            return Err(OpenError::NotARegion);
        }
        if words[header::VERSION] != layout::VERSION {
            return Err(OpenError::Version(words[header::VERSION]));
        }
        let layout = Layout::from_header(&words).ok_or(OpenError::NotARegion)?;
        // A newer writer's file may be longer. The rest is not mapped.
        if !fs::fstat(&file).is_ok_and(|stat| stat.st_size as u64 >= layout.bytes() as u64) {
            return Err(OpenError::NotARegion);
        }
        let mapping = Mapping::new(file.as_fd(), layout, ProtFlags::READ).map_err(OpenError::Io)?;
        Ok(Self { mapping, layout })
    }

    pub fn process(&self) -> Process {
        let exact = self.field(HEADER, header::EXACT);
        Process {
            name: self.text(HEADER, header::NAME).unwrap_or_default(),
            started_unix_nanos: self.field(HEADER, header::STARTED),
            exact: [Exact::Counts, Exact::Timing].into_iter().find(|mode| *mode as u64 == exact),
        }
    }

    pub fn tally(&self, tally: Tally) -> u64 {
        self.field(HEADER, header::TALLIES + tally as usize)
    }

    pub fn progress(&self) -> Progress {
        Progress::from_words(std::array::from_fn(|word| self.field(HEADER, header::PROGRESS + word)))
    }

    pub fn device_count(&self) -> usize {
        self.count(header::DEVICES, layout::MAX_DEVICES)
    }

    pub fn kernel_count(&self) -> usize {
        self.count(header::KERNELS, layout::MAX_KERNELS)
    }

    pub fn shape_count(&self) -> usize {
        self.count(header::SHAPES, layout::MAX_SHAPES)
    }

    /// `None` for an index out of range or a damaged record, as for the other records.
    pub fn device(&self, index: usize) -> Option<Device> {
        let record = self.device_record(index)?;
        let [low, high] = [0, 1].map(|half| u128::from(self.field(record, device::UUID + half)));
        Some(Device {
            uuid: (low | high << 64).to_le_bytes(),
            name: self.text(record, device::NAME).unwrap_or_default(),
            capability: self.field(record, device::CAPABILITY).try_into().ok()?,
            sms: self.field(record, device::SMS).try_into().unwrap_or(0),
        })
    }

    pub fn kernel(&self, index: usize) -> Option<Kernel> {
        let record = self.kernel_record(index)?;
        Some(Kernel {
            device: self.index(record, kernel::DEVICE, self.device_count())?,
            symbol: self.text(record, kernel::SYMBOL)?,
            origin: self.origin(index)?,
        })
    }

    /// It can change: the library may find out later that a kernel is NVIDIA's.
    pub fn origin(&self, kernel: usize) -> Option<Origin> {
        Some(Origin::from_word(self.field(self.kernel_record(kernel)?, kernel::ORIGIN)))
    }

    /// Why launches of a kernel went uncounted, as a clause in lower case. A kernel that was
    /// counted at another time has a reason and counts.
    pub fn reason(&self, kernel: usize) -> Option<String> {
        self.text(self.kernel_record(kernel)?, kernel::REASON)
    }

    /// For a kernel that known library calls have launched. A launch is counted before its call is added, so read this
    /// first.
    pub fn calls(&self, kernel: usize) -> Option<(Operation, CallTotals)> {
        let (first, length) = layout::text_span(self.acquire(self.kernel_record(kernel)?, kernel::OPERATION));
        if length < Operation::WORDS * size_of::<u64>() || first + Operation::WORDS > layout::TEXT_WORDS {
            return None;
        }
        let operation =
            Operation::from_words(std::array::from_fn(|i| self.load(self.layout.text_start() + first + i)))?;
        let mut totals = CallTotals::default();
        for record in (0..layout::STRIPES).map(|stripe| self.layout.calls(kernel, stripe)) {
            let amount = |offset| Some(f64::from_bits(self.field(record, offset))).filter(|it| is_possible_amount(*it));
            totals.launches = totals.launches.saturating_add(self.acquire(record, calls::LAUNCHES));
            totals.flops += amount(calls::FLOPS)?;
            totals.bytes += amount(calls::BYTES)?;
        }
        Some((operation, totals))
    }

    pub fn shape(&self, index: usize) -> Option<Shape> {
        if index >= self.shape_count() {
            return None;
        }
        let record = self.layout.shape(index);
        let occupancy = f64::from_bits(self.field(record, shape::THEORETICAL_OCCUPANCY));
        Some(Shape {
            kernel: self.index(record, shape::KERNEL, self.kernel_count())?,
            blocks: self.field(record, shape::BLOCKS),
            threads: self.field(record, shape::THREADS).try_into().ok()?,
            theoretical_occupancy: (occupancy > 0.0 && occupancy <= 1.0).then_some(occupancy),
            limiter: Limiter::from_word(self.field(record, shape::LIMITER)),
            is_outside_calls: self.field(record, shape::IS_OUTSIDE_CALLS) != 0,
        })
    }

    /// A launch is counted before its sample is added, so read the samples first.
    pub fn launches(&self, shape: usize) -> u64 {
        if shape >= self.shape_count() {
            return 0;
        }
        let stripes = (0..layout::STRIPES).map(|stripe| self.load(self.layout.launches_at(shape, stripe)));
        stripes.fold(0, u64::saturating_add)
    }

    /// Also `None` if the writer changed the samples during every attempt. Keep the previous ones then.
    pub fn samples(&self, shape: usize) -> Option<Samples> {
        if shape >= self.shape_count() {
            return None;
        }
        let word = |copy, offset| self.layout.samples_offset(offset).map_or(0, |offset| self.field(copy, offset));
        Samples::from_words(&self.current_copy(self.layout.samples(shape), word)?, self.layout)
    }

    /// `None` until a window of hardware counters has ended on the device, and as for [`Reader::samples`].
    pub fn windows(&self, device: usize) -> Option<Windows> {
        let reference = self.acquire(self.device_record(device)?, device::WINDOWS);
        let buffer = self.layout.windows(device, reference)?;
        Windows::from_words(self.current_copy(buffer, |copy, offset| self.field(copy, offset))?)
    }

    /// Why the process has no new windows though it was asked for them, as a clause in lower case.
    pub fn windows_note(&self) -> Option<String> {
        self.text(HEADER, header::WINDOWS_NOTE)
    }

    /// False for the first release's library, which samples no wall time and counts no copies, waits or allocations.
    pub fn has_wall_time(&self) -> bool {
        self.layout.device(0).field(device::SAMPLES).is_some()
    }

    pub fn wall_time(&self, index: usize) -> Option<WallTimeTotals> {
        let record = self.device_record(index)?;
        Some(WallTimeTotals {
            samples: self.field(record, device::SAMPLES),
            nanos: std::array::from_fn(|state| self.field(record, device::STATE_NANOS + state)),
            pageable_nanos: self.field(record, device::PAGEABLE_NANOS),
            copies: std::array::from_fn(|kind| self.field(record, device::COPIES + kind)),
            copied_bytes: std::array::from_fn(|kind| self.field(record, device::COPIED_BYTES + kind)),
        })
    }

    /// The numbers of sites, of stacks' nodes and of frames. Each refers only to records within the later counts.
    pub fn stack_counts(&self) -> [usize; 3] {
        [StackTable::Sites, StackTable::Nodes, StackTable::Frames].map(|table| self.stack_count(table))
    }

    pub fn frame(&self, index: usize) -> Option<Frame> {
        let record = self.stack_record(StackTable::Frames, index)?;
        let (file, line) = (self.text(record, frame::FILE)?, self.field(record, frame::LINE));
        let function = self.text(record, frame::FUNCTION).unwrap_or_default();
        match self.field(record, frame::IS_NATIVE) {
            0 => Some(Frame::Python { file, function, line: line.try_into().ok()? }),
            _ => Some(Frame::Native { object: file, build_id: function, address: line }),
        }
    }

    pub fn stack_node(&self, index: usize) -> Option<StackNode> {
        let record = self.stack_record(StackTable::Nodes, index)?;
        let frame = self.index(record, node::FRAME, self.stack_count(StackTable::Frames))?;
        Some(StackNode { caller: self.stack(record, node::CALLER, index)?, frame })
    }

    /// With its weight so far.
    pub fn site(&self, index: usize) -> Option<(Site, f64)> {
        let record = self.stack_record(StackTable::Sites, index)?;
        let sampled = Sampled::from_word(self.field(record, site::SAMPLED))?;
        let stack = self.stack(record, site::STACK, self.stack_count(StackTable::Nodes))?;
        let weight = f64::from_bits(self.field(record, site::WEIGHT));
        if is_possible_amount(weight) { Some((Site { sampled, stack }, weight)) } else { None }
    }

    /// A reference to one of the first `count` nodes, or to none. The outer `None` is for any other.
    fn stack(&self, record: Record, offset: usize, count: usize) -> Option<Option<StackId>> {
        Some(self.index(record, offset, count + 1)?.checked_sub(1))
    }

    fn stack_count(&self, table: StackTable) -> usize {
        self.count(table.count_at(), layout::MAX_STACK_RECORDS)
    }

    fn stack_record(&self, table: StackTable, index: usize) -> Option<Record> {
        if index < self.stack_count(table) { Some(self.layout.stack_record(table, index)) } else { None }
    }

    fn device_record(&self, index: usize) -> Option<Record> {
        if index < self.device_count() { Some(self.layout.device(index)) } else { None }
    }

    fn kernel_record(&self, index: usize) -> Option<Record> {
        if index < self.kernel_count() { Some(self.layout.kernel(index)) } else { None }
    }

    /// The reader's half of the seqlock. `word` reads one word of a copy.
    fn current_copy<const N: usize>(
        &self,
        buffer: DoubleBuffer,
        word: impl Fn(Record, usize) -> u64,
    ) -> Option<[u64; N]> {
        for _ in 0..MAX_ATTEMPTS {
            let generation = self.load(buffer.generation_at);
            fence(Acquire);
            let words = std::array::from_fn(|offset| word(buffer.copy(generation), offset));
            fence(Acquire);
            if self.load(buffer.generation_at) == generation {
                return Some(words);
            }
        }
        None
    }

    fn count(&self, offset: usize, limit: usize) -> usize {
        self.acquire(HEADER, offset).min(limit as u64) as usize
    }

    fn index(&self, record: Record, offset: usize, count: usize) -> Option<usize> {
        usize::try_from(self.field(record, offset)).ok().filter(|index| *index < count)
    }

    fn text(&self, record: Record, offset: usize) -> Option<String> {
        let (first, length) = layout::text_span(self.acquire(record, offset));
        if length == 0 || length > layout::MAX_TEXT {
            return None;
        }
        let words = self.mapping.words()[self.layout.text_start()..].get(first..first + length.div_ceil(8))?;
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(length).collect();
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Zero if the writer is too old to have the field.
    fn field(&self, record: Record, offset: usize) -> u64 {
        record.field(offset).map_or(0, |at| self.load(at))
    }

    /// An acquiring load of a field. A read-only mapping allows only relaxed loads, so a fence follows one.
    fn acquire(&self, record: Record, offset: usize) -> u64 {
        let value = self.field(record, offset);
        fence(Acquire);
        value
    }

    fn load(&self, at: usize) -> u64 {
        self.mapping.words()[at].load(Relaxed)
    }
}
