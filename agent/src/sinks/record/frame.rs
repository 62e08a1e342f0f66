//! One snapshot in a recording: a header, and JSON in zlib's format, which has a checksum of its own.
//!
//! The header is little-endian: a mark that says whether the snapshot is whole (4 bytes), the time
//! (8), the content's length (4), and the CRC-32 of those (4).

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IntoInnerError, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde_json::Value;

const WHOLE: [u8; 4] = *b"FULL";
const PATCH: [u8; 4] = *b"DIFF";
const HEADER: usize = 20;
/// The most JSON in one snapshot.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub unix_nanos: u64,
    pub whole: bool,
    /// Where its content is in the file.
    start: u64,
    length: u32,
}

impl Frame {
    fn parse(header: &[u8; HEADER], start: u64) -> Option<Self> {
        let (fields, sum) = header.split_last_chunk()?;
        let (mark, rest) = fields.split_first_chunk()?;
        let (time, length) = rest.split_first_chunk()?;
        let (unix_nanos, length) = (u64::from_le_bytes(*time), u32::from_le_bytes(length.try_into().ok()?));
        let is_sound = [WHOLE, PATCH].contains(mark) && checksum(fields) == *sum && length as usize <= MAX_BYTES;
        is_sound.then_some(Self { unix_nanos, whole: *mark == WHOLE, start, length })
    }

    pub fn end(&self) -> u64 {
        self.start + u64::from(self.length)
    }

    pub fn content(&self, file: &File) -> Result<Value> {
        let (mut packed, mut json) = (vec![0; self.length as usize], Vec::new());
        file.read_exact_at(&mut packed, self.start)?;
        ZlibDecoder::new(&*packed).take(MAX_BYTES as u64).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// `content` writes the JSON.
pub fn encode(unix_nanos: u64, whole: bool, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Vec<u8>> {
    let mut json = BufWriter::new(ZlibEncoder::new(Vec::new(), Compression::default()));
    content(&mut json)?;
    let mut packer = json.into_inner().map_err(IntoInnerError::into_error)?;
    packer.try_finish()?;
    ensure!(packer.total_in() < MAX_BYTES as u64, "a snapshot takes more than {} MiB", MAX_BYTES >> 20);
    let packed = packer.finish()?;
    let mark = if whole { WHOLE } else { PATCH };
    let fields = [&mark[..], &unix_nanos.to_le_bytes(), &(packed.len() as u32).to_le_bytes()].concat();
    Ok([&fields[..], &checksum(&fields), &packed].concat())
}

/// The frames from `at` on, but for one that was cut off. After damage it carries on at the next whole frame.
pub fn scan(file: &File, mut at: u64) -> io::Result<Vec<Frame>> {
    let (size, mut reader) = (file.metadata()?.len(), BufReader::new(file));
    let (mut frames, mut header, mut follows) = (Vec::new(), [0; HEADER], false);
    reader.seek(SeekFrom::Start(at))?;
    while at + HEADER as u64 <= size {
        reader.read_exact(&mut header)?;
        let start = at + HEADER as u64;
        let frame = Frame::parse(&header, start).filter(|frame| frame.end() <= size && (frame.whole || follows));
        at = frame.map_or(at + 1, |frame| frame.end());
        reader.seek_relative(at as i64 - start as i64)?;
        follows = frame.is_some();
        frames.extend(frame);
    }
    Ok(frames)
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum().to_le_bytes()
}
