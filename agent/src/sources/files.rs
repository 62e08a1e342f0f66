//! Reading /proc and /sys again and again, without allocating once the buffers have grown.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use rustix::fs::{Access, CWD, Mode, OFlags, PROC_SUPER_MAGIC, RawDir, fstatfs};

const FIRST_BYTES: usize = 4096;
/// A longer file is refused. The largest real ones are the mappings of big processes.
const MAX_BYTES: usize = 64 << 20;

/// The files under one folder. A name is usually given with `format_args!`.
#[derive(Clone, Debug)]
pub struct Files {
    path: Vec<u8>,
    root: usize,
    bytes: Vec<u8>,
    held: Vec<(&'static str, Arc<File>)>,
}

impl Files {
    pub fn under(root: &Path) -> Self {
        let path = [root.as_os_str().as_bytes(), b"/"].concat();
        Self { root: path.len(), path, bytes: Vec::new(), held: Vec::new() }
    }

    /// Keeps these files open if they are in procfs, which generates them anew for each read. Opening costs more than
    /// reading.
    pub fn hold(&mut self, names: &[&'static str]) {
        for &name in names {
            let file = File::open(self.path(name)).ok();
            let file = file.filter(|file| fstatfs(file).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC));
            if let Some(file) = file {
                self.held.push((name, file.into()));
            }
        }
    }

    pub fn path(&mut self, name: impl Display) -> &Path {
        self.path.truncate(self.root);
        let _ = write!(self.path, "{name}");
        Path::new(OsStr::from_bytes(&self.path))
    }

    pub fn exists(&mut self, name: impl Display) -> bool {
        rustix::fs::access(self.path(name), Access::EXISTS).is_ok()
    }

    pub fn bytes(&mut self, name: impl Display) -> io::Result<&[u8]> {
        self.path(name);
        let (name, mut length) = (&self.path[self.root..], 0);
        let held = self.held.iter().find(|(held, _)| held.as_bytes() == name).map(|(_, file)| &**file);
        let mut file = match held {
            Some(file) => file,
            None => &File::open(OsStr::from_bytes(&self.path))?,
        };
        loop {
            if length == MAX_BYTES {
                return Err(ErrorKind::FileTooLarge.into());
            } else if length == self.bytes.len() {
                self.bytes.resize(FIRST_BYTES.max(length * 2), 0);
            }
            let unfilled = &mut self.bytes[length..];
            match if held.is_some() { file.read_at(unfilled, length as u64) } else { file.read(unfilled) }? {
                0 => return Ok(&self.bytes[..length]),
                count => length += count,
            }
        }
    }

    /// Without the space around it.
    pub fn text(&mut self, name: impl Display) -> io::Result<Cow<'_, str>> {
        let bytes = self.bytes(name)?.trim_ascii();
        // `from_utf8` is much faster than `from_utf8_lossy` on valid text.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }

    pub fn parsed<T>(&mut self, name: impl Display, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
        parse(&self.text(name)?).ok_or(ErrorKind::InvalidData.into())
    }

    pub fn number<T: FromStr>(&mut self, name: impl Display) -> io::Result<T> {
        self.parsed(name, |text| text.parse().ok())
    }

    /// Where a symbolic link points.
    pub fn link(&mut self, name: impl Display) -> io::Result<Cow<'_, str>> {
        let mut target = [0; FIRST_BYTES];
        let length = rustix::fs::readlinkat_raw(CWD, self.path(name), &mut target[..])?;
        self.bytes.resize(self.bytes.len().max(FIRST_BYTES), 0);
        self.bytes[..length].copy_from_slice(&target[..length]);
        Ok(String::from_utf8_lossy(&self.bytes[..length]))
    }

    /// Visits each name in a folder, in no order.
    pub fn list(&mut self, folder: impl Display, mut visit: impl FnMut(&mut Self, &str)) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut buffer = [MaybeUninit::uninit(); FIRST_BYTES];
        let mut entries = RawDir::new(rustix::fs::open(self.path(folder), flags, Mode::empty())?, &mut buffer);
        while let Some(entry) = entries.next() {
            match entry?.file_name().to_str() {
                Ok("." | "..") | Err(_) => {}
                Ok(name) => visit(self, name),
            }
        }
        Ok(())
    }
}

/// The first `N` words, if there are as many and all are numbers.
pub fn numbers<T: FromStr + Default + Copy, const N: usize>(text: &str) -> Option<[T; N]> {
    let (mut words, mut numbers) = (text.split_ascii_whitespace(), [T::default(); N]);
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some(numbers)
}
