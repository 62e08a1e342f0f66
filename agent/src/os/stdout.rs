//! Standard output.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// A reader that has left, as `head` does, is no error.
pub fn print(output: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
