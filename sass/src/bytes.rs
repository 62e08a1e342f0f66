//! Little-endian reads that fail instead of panicking.

use object::pod::{self, Pod};

use crate::decline::{Decline, Result};

/// A part of an image.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub data: &'a [u8],
    /// What an error calls this part.
    name: &'static str,
}

impl<'a> Bytes<'a> {
    pub fn new(data: &'a [u8], name: &'static str) -> Self {
        Self { data, name }
    }

    pub fn damaged(self) -> Decline {
        Decline::Damaged(self.name)
    }

    pub fn slice(self, at: u64, length: u64) -> Result<&'a [u8]> {
        let range = || Some(usize::try_from(at).ok()?..usize::try_from(at.checked_add(length)?).ok()?);
        range().and_then(|range| self.data.get(range)).ok_or(self.damaged())
    }

    /// `count` structures of one of `object`'s types, which need no alignment.
    pub fn records<T: Pod>(self, at: u64, count: usize) -> Result<&'a [T]> {
        let bytes = self.slice(at, (count as u64).saturating_mul(size_of::<T>() as u64))?;
        pod::slice_from_all_bytes(bytes).map_err(|()| self.damaged())
    }

    pub fn record<T: Pod>(self, at: u64) -> Result<&'a T> {
        self.records(at, 1)?.first().ok_or(self.damaged())
    }

    fn array<const N: usize>(self, at: u64) -> Result<[u8; N]> {
        self.slice(at, N as u64)?.try_into().map_err(|_| self.damaged())
    }

    pub fn u8(self, at: u64) -> Result<u8> {
        self.array(at).map(u8::from_le_bytes)
    }

    pub fn u16(self, at: u64) -> Result<u16> {
        self.array(at).map(u16::from_le_bytes)
    }

    pub fn u32(self, at: u64) -> Result<u32> {
        self.array(at).map(u32::from_le_bytes)
    }

    pub fn u64(self, at: u64) -> Result<u64> {
        self.array(at).map(u64::from_le_bytes)
    }

    /// The NUL-terminated UTF-8 string at `at`.
    pub fn c_str(self, at: u32) -> Result<&'a str> {
        let text = self.data.get(at as usize..).and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
        text.and_then(|text| text.to_str().ok()).ok_or(self.damaged())
    }
}
