//! The file that takes the rows.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Mode;
use crate::model::snapshot::Text;
use crate::sinks::rotation::has_left;
use crate::sinks::spool::FileSink;

#[derive(Debug, Default)]
pub struct Row {
    pub header: Text,
    pub cells: String,
}

#[derive(Debug)]
pub struct CsvFile {
    path: PathBuf,
    file: File,
    mode: Mode,
    /// A pipe, a terminal, and whatever /dev/stdout stands for, are only written to.
    pub is_regular: bool,
    /// `None` until one is in place.
    header: Option<Text>,
}

impl FileSink for CsvFile {
    const NAME: &str = "csv";
    const QUEUE_CAPACITY: usize = 128;
    type Item = Row;

    fn write(&mut self, row: &mut Row) -> Result<()> {
        if self.mode == Mode::Keep && self.is_regular && has_left(&self.file, &self.path) {
            *self = Self::open(&self.path, self.mode)?;
        }
        if self.header.as_ref() != Some(&row.header) {
            self.begin(&row.header)?;
            self.header = Some(row.header.clone());
        }
        // logrotate has emptied it.
        if self.mode == Mode::Keep && self.is_regular && self.file.metadata()?.len() == 0 {
            row.cells.insert_str(0, &row.header);
        }
        Ok(append(&self.file, &row.cells)?)
    }
}

impl CsvFile {
    /// The file is changed only by the first row.
    pub fn open(path: &Path, mode: Mode) -> io::Result<Self> {
        let file = append_to(path)?;
        let is_device = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|name| path.starts_with(name));
        let is_regular = !is_device && file.metadata()?.is_file();
        Ok(Self { path: path.to_owned(), file, mode, is_regular, header: None })
    }

    fn begin(&mut self, header: &str) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        match self.mode {
            _ if size == 0 || !self.is_regular => {}
            Mode::Replace => self.file.set_len(0)?,
            Mode::Keep => {
                let (old, mut first, mut last) = (File::open(&self.path)?, Vec::new(), [0]);
                (&old).take(header.len() as u64).read_to_end(&mut first)?;
                old.read_exact_at(&mut last, size - 1)?;
                if first == header.as_bytes() {
                    return append(&self.file, if last == *b"\n" { "" } else { "\n" });
                }
                let path = self.path.canonicalize()?;
                let numbered = |number: u32| {
                    let mut name = path.clone();
                    name.as_mut_os_string().push(format!(".{number}"));
                    name
                };
                let free = (1..u32::MAX).map(numbered).find(|name| name.symlink_metadata().is_err());
                fs::rename(&path, free.ok_or(ErrorKind::AlreadyExists)?)?;
                self.file = append_to(&path)?;
            }
        }
        append(&self.file, header)
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// A full disk leaves no part of a row.
fn append(mut file: &File, text: &str) -> io::Result<()> {
    let written = file.write(text.as_bytes())?;
    file.write_all(&text.as_bytes()[written..]).inspect_err(|_| {
        let _ = file.metadata().and_then(|found| file.set_len(found.len().saturating_sub(written as u64)));
    })
}
