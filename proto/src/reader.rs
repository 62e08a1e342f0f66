//! An aggregator's side of a region. Any byte may be wrong, or change at any time.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::{fmt, io};

use rustix::fs::{self, SealFlags};
use rustix::mm::ProtFlags;

use crate::layout::{self, device, header, kernel, shape};
use crate::mapping::{BYTES, Mapping};
use crate::{Device, Exact, Kernel, Limiter, Origin, Process, Samples, Shape, Tally, Windows};

/// How often a record is read again while the writer keeps changing it.
const ATTEMPTS: usize = 16;
/// The type of file system that holds huge pages. Their size is no sign: on aarch64, 64 KiB may be either kind.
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
pub struct Reader(Mapping);

impl Reader {
    pub fn open(file: impl AsFd) -> Result<Self, OpenError> {
        if !fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(OpenError::NotSealed);
        }
        // A hugetlbfs memfd can be sealed too, but a read of it faults when no huge page is free.
        let system = fs::fstatfs(&file).map_err(|error| OpenError::Io(error.into()))?;
        let huge = system.f_type as u32 == HUGETLBFS;
        let mut start = [[0; 8]; 2];
        let read = rustix::io::pread(&file, start.as_flattened_mut(), 0);
        let [magic, version] = start.map(u64::from_ne_bytes);
        if huge || read != Ok(16) || magic != layout::MAGIC {
            return Err(OpenError::NotARegion);
        }
        if version != layout::VERSION {
            return Err(OpenError::Version(version));
        }
        if !fs::fstat(&file).is_ok_and(|stat| stat.st_size as u64 == BYTES as u64) {
            return Err(OpenError::NotARegion);
        }
        Mapping::new(file.as_fd(), ProtFlags::READ).map(Self).map_err(OpenError::Io)
    }

    pub fn process(&self) -> Process {
        let exact = self.load(header::EXACT);
        Process {
            name: self.text(header::NAME).unwrap_or_default(),
            started_unix_nanos: self.load(header::STARTED),
            exact: [Exact::Counts, Exact::Timing].into_iter().find(|mode| *mode as u64 == exact),
        }
    }

    pub fn tally(&self, tally: Tally) -> u64 {
        self.load(header::TALLIES + tally as usize)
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
        let at = (index < self.device_count()).then(|| layout::device_at(index))?;
        let halves = [0, 1].map(|half| u128::from(self.load(at + device::UUID + half)));
        Some(Device {
            uuid: (halves[0] | halves[1] << 64).to_le_bytes(),
            name: self.text(at + device::NAME).unwrap_or_default(),
            capability: self.load(at + device::CAPABILITY).try_into().ok()?,
        })
    }

    pub fn kernel(&self, index: usize) -> Option<Kernel> {
        let at = (index < self.kernel_count()).then(|| layout::kernel_at(index))?;
        Some(Kernel {
            device: self.index(at + kernel::DEVICE, self.device_count())?,
            symbol: self.text(at + kernel::SYMBOL)?,
            origin: self.origin(index)?,
        })
    }

    /// The library may find out later that a kernel is NVIDIA's.
    pub fn origin(&self, kernel: usize) -> Option<Origin> {
        let at = (kernel < self.kernel_count()).then(|| layout::kernel_at(kernel))?;
        Some(Origin::from_word(self.load(at + kernel::ORIGIN)))
    }

    /// Why launches of a kernel went uncounted, as a clause in lower case. A kernel that was
    /// counted at another time has a reason and counts.
    pub fn reason(&self, kernel: usize) -> Option<String> {
        let at = (kernel < self.kernel_count()).then(|| layout::kernel_at(kernel))?;
        self.text(at + kernel::REASON)
    }

    pub fn shape(&self, index: usize) -> Option<Shape> {
        let at = (index < self.shape_count()).then(|| layout::shape_at(index))?;
        let occupancy = f64::from_bits(self.load(at + shape::THEORETICAL_OCCUPANCY));
        Some(Shape {
            kernel: self.index(at + shape::KERNEL, self.kernel_count())?,
            blocks: self.load(at + shape::BLOCKS),
            threads: self.load(at + shape::THREADS).try_into().ok()?,
            theoretical_occupancy: (occupancy > 0.0 && occupancy <= 1.0).then_some(occupancy),
            limiter: Limiter::from_word(self.load(at + shape::LIMITER)),
        })
    }

    /// A launch is counted before its sample is added, so read the samples first.
    pub fn launches(&self, shape: usize) -> u64 {
        if shape >= self.shape_count() {
            return 0;
        }
        (0..layout::STRIPES).map(|stripe| self.load(layout::launches_at(shape, stripe))).fold(0, u64::saturating_add)
    }

    /// Also `None` if the samples never held still. Keep the previous ones then.
    pub fn samples(&self, shape: usize) -> Option<Samples> {
        let at = (shape < self.shape_count()).then(|| layout::shape_at(shape))?;
        Samples::from_words(self.current_copy(at + shape::SAMPLES, at + shape::GENERATION)?)
    }

    /// `None` until a window of hardware counters has ended on the device, and as for [`Reader::samples`].
    pub fn windows(&self, device: usize) -> Option<Windows> {
        let at = (device < self.device_count()).then(|| layout::device_at(device))?;
        let (first, bytes) = layout::text_span(self.acquire(at + device::WINDOWS));
        let fits = bytes > 0 && first + 2 * device::WINDOWS_WORDS <= layout::TEXT_WORDS;
        Windows::from_words(fits.then(|| self.current_copy(layout::TEXT + first, at + device::GENERATION))??)
    }

    /// Why the process has no new windows though it was asked for them, as a clause in lower case.
    pub fn windows_note(&self) -> Option<String> {
        self.text(header::WINDOWS_NOTE)
    }

    fn current_copy<const N: usize>(&self, first: usize, generation_at: usize) -> Option<[u64; N]> {
        (0..ATTEMPTS).find_map(|_| {
            let generation = self.acquire(generation_at);
            let words = std::array::from_fn(|i| self.load(layout::copy_at(first, N, generation) + i));
            fence(Acquire);
            (self.load(generation_at) == generation).then_some(words)
        })
    }

    fn count(&self, at: usize, limit: usize) -> usize {
        self.acquire(at).min(limit as u64) as usize
    }

    fn index(&self, at: usize, count: usize) -> Option<usize> {
        usize::try_from(self.load(at)).ok().filter(|index| *index < count)
    }

    fn text(&self, at: usize) -> Option<String> {
        let (first, length) = layout::text_span(self.acquire(at));
        if length == 0 || length > layout::MAX_TEXT {
            return None;
        }
        let words = self.0.words()[layout::TEXT..].get(first..first + length.div_ceil(8))?;
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(length).collect();
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn load(&self, at: usize) -> u64 {
        self.0.words()[at].load(Relaxed)
    }

    fn acquire(&self, at: usize) -> u64 {
        let value = self.load(at);
        fence(Acquire);
        value
    }
}
