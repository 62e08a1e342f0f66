//! Images, which are what programs pass to the driver: a fatbin, a cubin or PTX text.
//!
//! [`code_for`] repeats the driver's choice among a fatbin's entries, and [`Code`] decompresses
//! one.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::bytes::Bytes;
use crate::cubin;
use crate::decline::{Decline, Result};

/// The maximum size of one cubin or PTX text after decompression.
pub const MAX_DECOMPRESSED_BYTES: u64 = 1 << 30;
/// From this size on, [`Code::is_large`] holds.
const MIN_LARGE_BYTES: u64 = 8 << 20;
/// zstd is read in chunks of this size, since the decoder buffers a whole read besides its window.
const CHUNK_BYTES: usize = 64 << 10;

const DAMAGED_STREAM: Decline = Decline::Damaged("compressed code");

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

/// The header of a fatbin's entry: the offsets of its fields, its kinds, and its flags.
mod entry {
    pub const KIND: u64 = 0;
    pub const HEADER_SIZE: u64 = 4;
    pub const PADDED_SIZE: u64 = 8;
    pub const COMPRESSED_SIZE: u64 = 16;
    /// Points to two more words in the header: the offset and the length of the options.
    pub const OPTIONS: u64 = 20;
    pub const CAPABILITY: u64 = 28;
    pub const FLAGS: u64 = 40;
    pub const UNCOMPRESSED_SIZE: u64 = 56;

    pub const PTX: u16 = 1;
    pub const CUBIN: u16 = 2;

    pub const LZ4: u64 = 0x2000;
    pub const ZSTD: u64 = 0x8000;
    /// The code is for one architecture alone, as `sm_90a` is.
    pub const ARCH_SPECIFIC: u64 = 0x10_0000;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Cubin,
    Ptx,
}

/// The number is the size after decompression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Compression {
    None,
    Lz4(u64),
    Zstd(u64),
}

/// One cubin or PTX text in an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub format: Format,
    /// Where its bytes, which may be compressed, are in the image.
    pub range: Range<usize>,
    /// For PTX, the options that the compiler recorded for the assembler.
    pub options: String,
    compression: Compression,
}

impl Code {
    pub fn decompressed_size(&self) -> u64 {
        match self.compression {
            Compression::None => self.range.len() as u64,
            Compression::Lz4(size) | Compression::Zstd(size) => size,
        }
    }

    /// Whether [`Code::decompress_kernel`] saves enough memory to be worth its second pass.
    pub fn is_large(&self) -> bool {
        self.format == Format::Cubin
            && matches!(self.compression, Compression::Zstd(size) if (MIN_LARGE_BYTES..=MAX_DECOMPRESSED_BYTES).contains(&size))
    }

    /// Decompresses a zstd cubin without the code of kernels other than `symbol`. Their ranges stay
    /// untouched zero pages, which take no memory.
    pub fn decompress_kernel(&self, packed: &[u8], symbol: &str) -> Result<Vec<u8>> {
        let mut image = vec![0; self.decompressed_size().min(MAX_DECOMPRESSED_BYTES) as usize];
        let size = image.len();

        // The first pass reads the section table, which is at the end and says what to skip.
        let mut reader = SparseReader::new(packed)?;
        reader.fill(&mut image, 0..cubin::HEADER_SIZE)?;
        let table = cubin::section_table_offset(&image)?;
        reader.fill(&mut image, table..size)?;
        drop(reader);

        // The second pass finds the sections' names before it reaches any code.
        let mut reader = SparseReader::new(packed)?;
        let mut at = cubin::first_code_offset(&image)?;
        reader.fill(&mut image, 0..at)?;
        for skipped in cubin::other_kernels(&image, symbol)? {
            reader.fill(&mut image, at..skipped.start)?;
            at = skipped.end;
        }
        reader.fill(&mut image, at..size)?;
        Ok(image)
    }

    /// Decompresses `packed`, the bytes of the image at [`Code::range`].
    pub fn decompress<'a>(&self, packed: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let (size, decompressed) = match self.compression {
            Compression::None => return Ok(Cow::Borrowed(packed)),
            Compression::Lz4(size) | Compression::Zstd(size) if size > MAX_DECOMPRESSED_BYTES => {
                return Err(Decline::Unsupported("its module unpacks to more than 1 GiB"));
            }
            Compression::Lz4(size) => (size, lz4_flex::block::decompress(packed, size as usize).ok()),
            Compression::Zstd(size) => (size, unzstd(packed, size)),
        };
        decompressed.filter(|bytes| bytes.len() as u64 == size).map(Cow::Owned).ok_or(DAMAGED_STREAM)
    }
}

/// Decompresses chosen ranges of a zstd stream, in ascending order, and discards what lies between.
struct SparseReader<'a> {
    decoder: StreamingDecoder<&'a [u8], FrameDecoder>,
    position: usize,
}

impl<'a> SparseReader<'a> {
    fn new(packed: &'a [u8]) -> Result<Self> {
        Ok(Self { decoder: StreamingDecoder::new(packed).map_err(|_| DAMAGED_STREAM)?, position: 0 })
    }

    /// Copies `range` of the decompressed stream to the same range of `image`.
    fn fill(&mut self, image: &mut [u8], range: Range<usize>) -> Result<()> {
        let gap = range.start.checked_sub(self.position).ok_or(DAMAGED_STREAM)?;
        self.position = range.end;
        io::copy(&mut self.decoder.by_ref().take(gap as u64), &mut io::sink()).map_err(|_| DAMAGED_STREAM)?;
        for chunk in image.get_mut(range).ok_or(DAMAGED_STREAM)?.chunks_mut(CHUNK_BYTES) {
            self.decoder.read_exact(chunk).map_err(|_| DAMAGED_STREAM)?;
        }
        Ok(())
    }
}

/// Returns up to one byte more than `size`, so that the caller notices a stream that is too long.
fn unzstd(packed: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut decompressed = Vec::new();
    decompressed.try_reserve_exact(size as usize + 1).ok()?;
    let mut decoder = StreamingDecoder::new(packed).ok()?.take(size + 1);
    loop {
        let read = decoder.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut decompressed).ok()?;
        if read == 0 {
            return Some(decompressed);
        }
    }
}

/// The length of an image that the driver was given as a bare pointer, or `None` for PTX text,
/// which ends with a NUL. `prefix(n)` returns the image's first `n` bytes, and is never asked for
/// bytes beyond the end of an intact image.
pub fn length<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<Option<usize>> {
    let magic = prefix(4);
    if magic == FATBIN_MAGIC {
        fatbin_entries(Bytes::new(prefix(16), "fatbin header")).map(|span| Some(span.end as usize))
    } else if magic == cubin::MAGIC {
        cubin::length(prefix).map(Some)
    } else {
        Ok(None)
    }
}

/// The compute capability that a cubin was built for.
pub fn built_for(cubin: &[u8]) -> Option<u32> {
    cubin::built_for(cubin)
}

/// The symbols of a cubin's kernels. It reads no code.
pub fn kernels(cubin: &[u8]) -> Result<Vec<&str>> {
    cubin::kernels(cubin)
}

/// The range of a fatbin that its entries take.
fn fatbin_entries(header: Bytes<'_>) -> Result<Range<u64>> {
    let start = u64::from(header.u16(6)?);
    Ok(start..start.checked_add(header.u64(8)?).ok_or(header.damaged())?)
}

/// The code that the driver takes from `image` for a GPU: the cubins of the best architecture or,
/// if there are none or `only_ptx` is set, the newest PTX. If several entries rank equally, they
/// are the parts of one program, and all are returned.
pub fn code_for(image: &[u8], capability: u32, only_ptx: bool) -> Result<Vec<Code>> {
    let whole = |format| {
        Ok(vec![Code { format, range: 0..image.len(), options: String::new(), compression: Compression::None }])
    };
    if image.starts_with(&cubin::MAGIC) {
        return whole(Format::Cubin);
    }
    if !image.starts_with(&FATBIN_MAGIC) {
        let is_ptx = image.windows(8).any(|window| window == b".version");
        return if is_ptx { whole(Format::Ptx) } else { Err(Decline::Damaged("not a fatbin, a cubin or PTX")) };
    }

    let fatbin = Bytes::new(image, "fatbin");
    let Range { start: mut at, end } = fatbin_entries(fatbin)?;
    let (mut best, mut chosen) = (None, Vec::new());
    while at < end {
        let header = Bytes::new(fatbin.slice(at, fatbin.u32(at + entry::HEADER_SIZE)?.into())?, "fatbin entry");
        let (built_for, flags) = (header.u32(entry::CAPABILITY)?, header.u64(entry::FLAGS)?);
        let start = at + header.data.len() as u64;
        at = start + fatbin.slice(start, header.u64(entry::PADDED_SIZE)?)?.len() as u64;

        let format = match header.u16(entry::KIND)? {
            entry::CUBIN if !only_ptx && built_for / 10 == capability / 10 => Format::Cubin,
            entry::PTX => Format::Ptx,
            _ => continue,
        };
        let specific = flags & entry::ARCH_SPECIFIC != 0;
        // A cubin beats PTX, then newer beats older, then `sm_90a` beats `sm_90`.
        let rank = Some((format == Format::Cubin, built_for, specific));
        if built_for > capability || (specific && built_for != capability) || rank < best {
            continue;
        }
        if rank > best {
            (best, chosen) = (rank, Vec::new());
        }
        chosen.push(parse_entry(header, format, start as usize..at as usize)?);
    }
    if chosen.is_empty() { Err(Decline::NoCode(capability)) } else { Ok(chosen) }
}

fn parse_entry(header: Bytes<'_>, format: Format, mut range: Range<usize>) -> Result<Code> {
    let compression = match header.u64(entry::FLAGS)? {
        flags if flags & entry::ZSTD != 0 => Compression::Zstd(header.u64(entry::UNCOMPRESSED_SIZE)?),
        flags if flags & entry::LZ4 != 0 => Compression::Lz4(header.u64(entry::UNCOMPRESSED_SIZE)?),
        _ => Compression::None,
    };
    if compression != Compression::None {
        range.end = range.end.min(range.start + header.u32(entry::COMPRESSED_SIZE)? as usize);
    }
    let options = match u64::from(header.u32(entry::OPTIONS)?) {
        at if at != 0 && format == Format::Ptx => header.slice(header.u32(at)?.into(), header.u32(at + 4)?.into())?,
        _ => &[],
    };
    Ok(Code { format, range, options: String::from_utf8_lossy(options).into_owned(), compression })
}
