//! The files that a user writes for us: settings, tokens and certificates.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_BYTES: usize = 4 << 20;

/// Its text, without the byte order mark that Windows puts first.
pub fn read(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        Ok(text.context("it is not text in UTF-8")?.trim_start_matches('\u{feff}').to_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
