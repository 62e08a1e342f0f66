//! Reads a report that `--json` wrote.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Report;
use crate::model::snapshot::SCHEMA;

const MAX_MIB: u64 = 512;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whether the file starts as a report does. What comes through a pipe can be read only once, and is no recording.
pub fn is_json(path: &Path) -> bool {
    if fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()) {
        return true;
    }
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    String::from_utf8_lossy(&start).trim_start_matches(BYTE_ORDER_MARK).trim_start().starts_with('{')
}

pub fn read(path: &Path) -> Result<Report> {
    let read = || {
        let (file, mut text, limit) = (File::open(path)?, String::new(), MAX_MIB << 20);
        let fits = file.metadata()?.len() <= limit && file.take(limit + 1).read_to_string(&mut text)? as u64 <= limit;
        ensure!(fits, "a report may have {MAX_MIB} MiB at most");
        let report: Report = serde_json::from_str(text.trim_start_matches(BYTE_ORDER_MARK))
            .context("it is not the JSON that `warpmeter run --json` writes")?;
        ensure!(
            report.snapshot.schema == SCHEMA,
            "it has schema {}, and this warpmeter reads {SCHEMA}",
            report.snapshot.schema
        );
        Ok(report)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
