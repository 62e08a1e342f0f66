//! The file that takes the rows.
//!
//! When it is full it replaces its older half, and no other file is ever replaced. One that cannot be carried on is set
//! aside under the next free number, as `FILE.1`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use log::{info, warn};

use super::Mode;
use crate::format::file_kind::CSV_SIGNATURE;
use crate::model::snapshot::Text;
use crate::sinks::rotation::{has_left, replace_older_half, with_suffix};
use crate::sinks::spool::FileSink;

/// Not a number, since those name the files that were set aside, and logrotate's.
const OLDER_HALF: &str = "older-half";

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
    is_regular: bool,
    /// `None` until one is in place.
    header: Option<Text>,
}

impl FileSink for CsvFile {
    const NAME: &str = "csv";
    const QUEUE_CAPACITY: usize = 128;
    type Item = Row;

    fn write(&mut self, row: &mut Row) -> Result<()> {
        if self.rotation_size().is_some() && has_left(&self.file, &self.path) {
            *self = Self::open(&self.path, self.mode)?;
        }
        if self.header.as_ref() != Some(&row.header) {
            self.begin(&row.header)?;
            self.header = Some(row.header.clone());
        }
        if let Some(rotation_size) = self.rotation_size() {
            let size = self.file.metadata()?.len();
            let is_full = size > row.header.len() as u64 && size + row.cells.len() as u64 > rotation_size;
            if is_full {
                self.rotate()?;
            }
            // logrotate may have emptied it.
            if is_full || size == 0 {
                row.cells.insert_str(0, &row.header);
            }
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

    /// The size at which a new file begins. `None` for one that is never renamed.
    pub fn rotation_size(&self) -> Option<u64> {
        match self.mode {
            Mode::Keep { max_size } if self.is_regular => Some(max_size / 2),
            _ => None,
        }
    }

    fn begin(&mut self, header: &str) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        match self.mode {
            _ if size == 0 || !self.is_regular => {}
            Mode::Replace => self.file.set_len(0)?,
            Mode::Keep { max_size } => {
                let (old, mut first, mut last) = (File::open(&self.path)?, Vec::new(), [0]);
                (&old).take(header.len() as u64).read_to_end(&mut first)?;
                old.read_exact_at(&mut last, size - 1)?;
                // A larger file was not written under this limit, so rotation must not cost its rows.
                if first == header.as_bytes() && size <= max_size / 2 {
                    return append(&self.file, if last == *b"\n" { "" } else { "\n" });
                }
                self.set_aside()?;
            }
        }
        append(&self.file, header)
    }

    fn set_aside(&mut self) -> io::Result<()> {
        let path = self.path.canonicalize()?;
        let mut names = (1..u32::MAX).map(|number| with_suffix(&path, &number.to_string()));
        let free = names.find(|name| name.symlink_metadata().is_err()).ok_or(ErrorKind::AlreadyExists)?;
        fs::rename(&path, &free)?;
        info!("{} has other columns or is over its limit, and is kept as {}", path.display(), free.display());
        self.file = append_to(&path)?;
        Ok(())
    }

    fn rotate(&mut self) -> Result<()> {
        // A link goes on leading to the newest.
        let path = self.path.canonicalize()?;
        let older = with_suffix(&path, OLDER_HALF);
        replace_older_half(&path, &older, |found| {
            ensure!(found.is_file() && is_csv_log(&older)?, "that is not a CSV log");
            Ok(())
        })?;
        warn!(
            "{} is full, and has become {}, which the next full one replaces; to keep its rows, move it away",
            path.display(),
            older.display()
        );
        self.file = append_to(&path)?;
        Ok(())
    }
}

fn is_csv_log(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(CSV_SIGNATURE.len() as u64).read_to_end(&mut start)?;
    Ok(start == CSV_SIGNATURE)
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
