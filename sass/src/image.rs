//! What programs hand to the driver: a fatbin, a cubin or PTX text.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use ruzstd::decoding::StreamingDecoder;

use crate::bytes::Bytes;
use crate::cubin;
use crate::decline::{Decline, Result};

/// The most bytes that one cubin or PTX text may unpack to.
pub const MAX_UNPACKED: u64 = 1 << 30;
const LARGE: u64 = 8 << 20;
/// The decoder holds all that is asked for at once, beside its window.
const CHUNK: usize = 64 << 10;

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

/// The header of an entry in a fatbin.
mod entry {
    pub const KIND: u64 = 0;
    pub const HEADER_SIZE: u64 = 4;
    pub const PADDED_SIZE: u64 = 8;
    pub const PACKED_SIZE: u64 = 16;
    /// Where in the header the offset and the length of the options are.
    pub const OPTIONS: u64 = 20;
    pub const CAPABILITY: u64 = 28;
    pub const FLAGS: u64 = 40;
    pub const UNPACKED_SIZE: u64 = 56;

    pub const PTX: u16 = 1;
    pub const CUBIN: u16 = 2;

    pub const LZ4: u64 = 0x2000;
    pub const ZSTD: u64 = 0x8000;
    /// The code is for one architecture alone, as `sm_90a` is.
    pub const SPECIFIC: u64 = 0x10_0000;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Cubin,
    Ptx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    Plain,
    Lz4(u64),
    Zstd(u64),
}

/// One cubin or PTX text in an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub format: Format,
    /// Where its packed bytes lie in the image.
    pub range: Range<usize>,
    /// For PTX, the options that the compiler recorded for the assembler.
    pub options: String,
    packing: Packing,
}

impl Code {
    pub fn unpacked_size(&self) -> u64 {
        match self.packing {
            Packing::Plain => self.range.len() as u64,
            Packing::Lz4(size) | Packing::Zstd(size) => size,
        }
    }

    /// Whether it is worth [`Code::unpack_one`]'s time.
    pub fn is_large(&self) -> bool {
        self.format == Format::Cubin
            && matches!(self.packing, Packing::Zstd(size) if (LARGE..=MAX_UNPACKED).contains(&size))
    }

    /// Unpacks a zstd cubin but for the code of other kernels, whose zeroes take no memory. It takes two passes.
    pub fn unpack_one(&self, packed: &[u8], symbol: &str) -> Result<Vec<u8>> {
        let damaged = || Decline::Damaged("compressed code");
        let mut image = vec![0; self.unpacked_size().min(MAX_UNPACKED) as usize];
        let size = image.len();
        let pass = || {
            let (mut decoder, mut at) = (StreamingDecoder::new(packed).map_err(|_| damaged())?, 0);
            Ok(move |image: &mut [u8], span: Range<usize>| {
                let skipped = span.start.checked_sub(std::mem::replace(&mut at, span.end)).ok_or_else(damaged)?;
                io::copy(&mut decoder.by_ref().take(skipped as u64), &mut io::sink()).map_err(|_| damaged())?;
                let mut chunks = image.get_mut(span).ok_or_else(damaged)?.chunks_mut(CHUNK);
                chunks.try_for_each(|chunk| decoder.read_exact(chunk)).map_err(|_| damaged())
            })
        };

        let mut fill = pass()?;
        fill(&mut image, 0..cubin::HEADER_SIZE)?;
        let table = cubin::section_table_at(&image)?;
        fill(&mut image, table..size)?;
        drop(fill);

        // The sections' names come before their code.
        let (mut fill, mut at) = (pass()?, cubin::code_at(&image)?);
        fill(&mut image, 0..at)?;
        for span in cubin::other_kernels(&image, symbol)? {
            fill(&mut image, at..span.start)?;
            at = span.end;
        }
        fill(&mut image, at..size)?;
        Ok(image)
    }

    /// Unpacks the bytes that [`Code::range`] names.
    pub fn unpack<'a>(&self, packed: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let damaged = Decline::Damaged("compressed code");
        let (size, unpacked) = match self.packing {
            Packing::Plain => return Ok(Cow::Borrowed(packed)),
            Packing::Lz4(size) | Packing::Zstd(size) if size > MAX_UNPACKED => {
                return Err(Decline::Unsupported("its module unpacks to more than 1 GiB"));
            }
            Packing::Lz4(size) => (size, lz4_flex::block::decompress(packed, size as usize).ok()),
            Packing::Zstd(size) => (size, unzstd(packed, size)),
        };
        unpacked.filter(|bytes| bytes.len() as u64 == size).map(Cow::Owned).ok_or(damaged)
    }
}

fn unzstd(packed: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut unpacked = Vec::new();
    unpacked.try_reserve_exact(size as usize + 1).ok()?;
    let mut decoder = StreamingDecoder::new(packed).ok()?.take(size + 1);
    while decoder.by_ref().take(CHUNK as u64).read_to_end(&mut unpacked).ok()? > 0 {}
    Some(unpacked)
}

/// The length of an image that the driver was given without one, or `None` for text, which ends
/// at its zero byte. `first(n)` gives the image's first `n` bytes, and is asked only for bytes
/// that a whole image has.
pub fn length<'a>(first: impl Fn(usize) -> &'a [u8]) -> Result<Option<usize>> {
    let magic = first(4);
    if magic == FATBIN_MAGIC {
        fatbin_span(Bytes(first(16), "fatbin header")).map(|span| Some(span.end as usize))
    } else if magic == cubin::MAGIC {
        cubin::length(first).map(Some)
    } else {
        Ok(None)
    }
}

/// The compute capability that a cubin was built for.
pub fn built_for(cubin: &[u8]) -> Option<u32> {
    cubin.first_chunk().filter(|_| cubin.starts_with(&cubin::MAGIC)).map(cubin::built_for)
}

/// The symbols of a cubin's kernels. It reads no code.
pub fn kernels(cubin: &[u8]) -> Result<Vec<&str>> {
    cubin::kernels(cubin)
}

fn fatbin_span(header: Bytes<'_>) -> Result<Range<u64>> {
    let start = u64::from(header.u16(6)?);
    Ok(start..start.checked_add(header.u64(8)?).ok_or(header.damaged())?)
}

/// The code that the driver takes from `image` for a GPU: the cubins of the best architecture or,
/// with none or with `only_ptx`, the newest PTX. Several entries are the parts of one program.
pub fn code_for(image: &[u8], capability: u32, only_ptx: bool) -> Result<Vec<Code>> {
    let whole =
        |format| Ok(vec![Code { format, range: 0..image.len(), options: String::new(), packing: Packing::Plain }]);
    if image.starts_with(&cubin::MAGIC) {
        return whole(Format::Cubin);
    }
    if !image.starts_with(&FATBIN_MAGIC) {
        let is_ptx = image.windows(8).any(|window| window == b".version");
        return if is_ptx { whole(Format::Ptx) } else { Err(Decline::Damaged("not a fatbin, a cubin or PTX")) };
    }

    let fatbin = Bytes(image, "fatbin");
    let Range { start: mut at, end } = fatbin_span(fatbin)?;
    let (mut best, mut chosen) = (None, Vec::new());
    while at < end {
        let header = Bytes(fatbin.slice(at, fatbin.u32(at + entry::HEADER_SIZE)?.into())?, "fatbin entry");
        let (built_for, flags) = (header.u32(entry::CAPABILITY)?, header.u64(entry::FLAGS)?);
        let start = at + header.0.len() as u64;
        at = start + fatbin.slice(start, header.u64(entry::PADDED_SIZE)?)?.len() as u64;

        let format = match header.u16(entry::KIND)? {
            entry::CUBIN if !only_ptx && built_for / 10 == capability / 10 => Format::Cubin,
            entry::PTX => Format::Ptx,
            _ => continue,
        };
        let specific = flags & entry::SPECIFIC != 0;
        let rank = Some((format == Format::Cubin, built_for, specific));
        if built_for > capability || (specific && built_for != capability) || rank < best {
            continue;
        }
        if rank > best {
            (best, chosen) = (rank, Vec::new());
        }
        chosen.push(describe(header, format, start as usize..at as usize)?);
    }
    if chosen.is_empty() { Err(Decline::NoCode(capability)) } else { Ok(chosen) }
}

fn describe(header: Bytes<'_>, format: Format, mut range: Range<usize>) -> Result<Code> {
    let packing = match header.u64(entry::FLAGS)? {
        flags if flags & entry::ZSTD != 0 => Packing::Zstd(header.u64(entry::UNPACKED_SIZE)?),
        flags if flags & entry::LZ4 != 0 => Packing::Lz4(header.u64(entry::UNPACKED_SIZE)?),
        _ => Packing::Plain,
    };
    if packing != Packing::Plain {
        range.end = range.end.min(range.start + header.u32(entry::PACKED_SIZE)? as usize);
    }
    let options = match u64::from(header.u32(entry::OPTIONS)?) {
        at if at != 0 && format == Format::Ptx => header.slice(header.u32(at)?.into(), header.u32(at + 4)?.into())?,
        _ => &[],
    };
    Ok(Code { format, range, options: String::from_utf8_lossy(options).into_owned(), packing })
}
