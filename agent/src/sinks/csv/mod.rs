//! A row for each reading, in nv-monitor's columns. A reading that failed is an empty cell.

mod columns;
mod file;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use self::columns::Columns;
use self::file::{CsvFile, Row};
use super::spool::Spool;
use super::{Context, Opened, Sink, SinkConfig};
use crate::model::snapshot::{Detail, Snapshot, Text};

pub const DEFAULT_MAX_SIZE: u64 = 1_000_000_000;

/// What becomes of a file that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As in nv-monitor, it is emptied, its columns stay those of the first row, and it has no limit.
    Replace,
    /// It is added to while its columns are right, and otherwise renamed. `max_size` is for it and its older half.
    Keep { max_size: u64 },
}

#[derive(Debug)]
struct Writer {
    spool: Spool<Row>,
    /// Whether the file can be set aside for one with more columns. That is known once it is open.
    may_grow: Arc<AtomicBool>,
    /// With their header. `None` before the first row.
    columns: Option<(Columns, Text)>,
}

impl Writer {
    fn open(path: &Path, mode: Mode) -> Result<Self> {
        let (subject, may_grow) = (format!("cannot write {}", path.display()), Arc::<AtomicBool>::default());
        let (path, found) = (path.to_owned(), may_grow.clone());
        let open = move || {
            let file = CsvFile::open(&path, mode)?;
            found.store(file.rotation_size().is_some(), Relaxed);
            Ok(file)
        };
        Ok(Self { spool: Spool::start(subject, open)?, may_grow, columns: None })
    }

    /// Once warm, it allocates only when the columns change.
    fn write(&mut self, snapshot: &Snapshot) {
        let outgrown = self.columns.take_if(|(columns, _)| self.may_grow.load(Relaxed) && !columns.cover(snapshot));
        let (columns, header) = self.columns.get_or_insert_with(|| {
            let columns = outgrown.unwrap_or_default().0.with(snapshot);
            let header = columns.header().into();
            (columns, header)
        });
        self.spool.send(|row| {
            row.header = header.clone();
            row.cells.clear();
            columns.row(snapshot, &mut row.cells);
        });
    }
}

pub(super) fn open(config: &mut SinkConfig) -> Opened {
    let Some((path, mode)) = config.csv.take() else { return Ok(None) };
    Ok(Some(Box::new(Writer::open(&path, mode)?)))
}

impl Sink for Writer {
    fn on_interval(&mut self, context: &mut Context<'_>) {
        self.write(context.snapshots.read(Detail::Host));
    }

    fn step(&mut self, context: &mut Context<'_>) {
        context.report_file(&self.spool);
    }

    fn close(mut self: Box<Self>, context: &mut Context<'_>) -> Option<Box<dyn FnOnce()>> {
        self.spool.finish();
        context.report_file(&self.spool);
        None
    }
}
