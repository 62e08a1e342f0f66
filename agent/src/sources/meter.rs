//! How a source has fared.

use std::fmt::{Display, Write};
use std::io::{self, ErrorKind};
use std::time::Instant;

use super::files::keep;
use crate::model::snapshot::Source;

#[derive(Debug)]
pub struct Meter {
    source: Source,
    /// The latest failure. A source that fails the same way each time allocates nothing.
    message: String,
    /// The failures at the end of the last attempt.
    settled: u64,
}

impl Meter {
    pub fn new(name: &str) -> Self {
        Self { source: Source { name: name.into(), ..Source::default() }, message: String::new(), settled: 0 }
    }

    pub fn fail(&mut self, error: impl Display) {
        self.source.failures += 1;
        self.message.clear();
        let _ = write!(self.message, "{error}");
    }

    /// Makes one attempt.
    pub fn measure<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let began = Instant::now();
        let result = attempt(self);
        self.source.duration_seconds = Some(began.elapsed().as_secs_f64());
        self.source.up = std::mem::replace(&mut self.settled, self.source.failures) == self.source.failures;
        if !self.source.up {
            keep(&mut self.source.last_error, Some(&self.message));
        }
        result
    }

    /// The value of a file that must exist.
    pub fn needed<T>(&mut self, what: impl Display, result: io::Result<T>) -> Option<T> {
        // An error of the system allocates when it is displayed, and its kind does not.
        result.map_err(|error| self.fail(format_args!("{what}: {}", error.kind()))).ok()
    }

    /// The value of a file that a host may lack.
    pub fn optional<T>(&mut self, what: impl Display, result: io::Result<T>) -> Option<T> {
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::Unsupported)
                || matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENODATA | libc::EINVAL))
        };
        if result.as_ref().is_err_and(is_absent) { None } else { self.needed(what, result) }
    }

    pub fn source(&self) -> Source {
        self.source.clone()
    }
}
