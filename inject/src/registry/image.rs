//! The bytes that a module was loaded from, kept until a twin needs them.

use std::ops::Range;

use warpmeter_proto::Origin;
use warpmeter_sass::Decline;
use warpmeter_sass::image::{self, Code};

use super::origin::{self, Source};
use crate::sys::loader::{self, Object};
use crate::sys::{exit, headroom};

/// The largest image that is copied, in bytes.
const MAX_COPY: usize = 256 << 20;
/// Making a twin takes up to this many times the size of the decompressed code.
const WORKING_COPIES: u64 = 4;

/// What the program gave the driver.
pub enum ImageSource<'a> {
    /// Bytes in its memory, which it may free when the call returns.
    Memory(&'a [u8]),
    File(Vec<u8>),
    Unreadable,
}

pub enum Image {
    /// In a read-only part of the executable or of a library, which needs no copy.
    Mapped(Object, Range<usize>),
    Copied(Vec<u8>),
    Missing(&'static str),
}

const UNLOADED: Decline = Decline::Unsupported("the library that held its image has been unloaded");
const NO_MEMORY: &str = "the process has too little memory left under its limit";

/// An empty buffer for so many bytes, if the program can spare them.
fn buffer(bytes: usize) -> Option<Vec<u8>> {
    let mut buffer = Vec::new();
    if headroom::allows(bytes as u64) && buffer.try_reserve_exact(bytes).is_ok() { Some(buffer) } else { None }
}

fn copy_of(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut copy = buffer(bytes.len())?;
    copy.extend_from_slice(bytes);
    Some(copy)
}

impl Image {
    /// Finds out whose code it is, and keeps the bytes if they may get twins.
    pub fn keep(source: ImageSource<'_>) -> (Origin, Self) {
        // The driver may just have loaded its PTX compiler, whose exit handlers must not come before our wait.
        exit::register_wait_after_new_libraries();
        let (bytes, holder) = match &source {
            ImageSource::Memory(bytes) => (*bytes, Object::holding(bytes.as_ptr() as usize)),
            ImageSource::File(bytes) => (&bytes[..], None),
            ImageSource::Unreadable => (&[][..], None),
        };
        let origin = match &holder {
            Some(object) => origin::of_image(bytes, Source::HeldBy(&object.path)),
            // A library may download, unpack or compile its code at run time.
            None => origin::of_image(bytes, Source::LoadedBy(&Vec::from_iter(loader::callers().map(|it| it.path)))),
        };
        let image = match (source, holder) {
            _ if origin != Origin::Program => Self::Missing(origin::reason(origin)),
            (ImageSource::Memory(bytes), Some(object)) if !object.writable => {
                Self::Mapped(object, bytes.as_ptr() as usize..bytes.as_ptr() as usize + bytes.len())
            }
            (ImageSource::Memory(bytes), _) if bytes.len() <= MAX_COPY => {
                copy_of(bytes).map_or(Self::Missing(NO_MEMORY), Self::Copied)
            }
            (ImageSource::File(_), _) if !headroom::allows(0) => Self::Missing(NO_MEMORY),
            (ImageSource::File(bytes), _) if bytes.len() <= MAX_COPY => Self::Copied(bytes),
            (ImageSource::Unreadable, _) => Self::Missing("its image could not be read"),
            _ => Self::Missing("its image is larger than 256 MiB"),
        };
        (origin, image)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Mapped(_, addresses) => addresses.len(),
            Self::Copied(bytes) => bytes.len(),
            Self::Missing(_) => 0,
        }
    }

    /// The code that the driver takes for a GPU.
    pub fn select(&self, capability: u32) -> Result<Vec<Code>, Decline> {
        let only_ptx = warpmeter_proto::env::is_on("CUDA_FORCE_PTX_JIT");
        let select = |bytes: &[u8]| image::code_for(bytes, capability, only_ptx);
        match self {
            Self::Mapped(object, addresses) => object.inspect(addresses.clone(), select).ok_or(UNLOADED)?,
            Self::Copied(bytes) => select(bytes),
            Self::Missing(reason) => Err(Decline::Unsupported(reason)),
        }
    }

    /// That of the code for a GPU. It is 0 if there is none.
    pub fn decompressed_size(&self, capability: u32) -> u64 {
        self.select(capability).iter().flatten().map(Code::decompressed_size).fold(0, u64::saturating_add)
    }

    /// The code for a GPU, each with its bytes, which may be compressed.
    pub fn code_for(&self, capability: u32) -> Result<Vec<(Code, Vec<u8>)>, Decline> {
        let selected = self.select(capability)?;
        let decompressed =
            selected.iter().map(|code| code.decompressed_size().min(image::MAX_DECOMPRESSED_BYTES)).sum::<u64>();
        if !headroom::allows(decompressed * WORKING_COPIES) {
            return Err(Decline::Unsupported(NO_MEMORY));
        }
        selected.into_iter().map(|code| self.copy(code.range.clone()).map(|bytes| (code, bytes))).collect()
    }

    fn copy(&self, part: Range<usize>) -> Result<Vec<u8>, Decline> {
        match self {
            Self::Mapped(object, addresses) => {
                let copy = buffer(part.len()).ok_or(Decline::Unsupported(NO_MEMORY))?;
                object.copy(addresses.start + part.start..addresses.start + part.end, copy).ok_or(UNLOADED)
            }
            Self::Copied(bytes) => copy_of(&bytes[part]).ok_or(Decline::Unsupported(NO_MEMORY)),
            Self::Missing(reason) => Err(Decline::Unsupported(reason)),
        }
    }
}
