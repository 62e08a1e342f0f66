//! The command's back end for `log`: one line on stderr for each message.

use std::cell::RefCell;
use std::io::{self, Write};

use log::{Level, Log, Metadata, Record};

use crate::format::names::printable;

/// `error`, `warn`, `info` or `debug`. Errors are always printed, since a failed command's parent reads them.
const LEVEL_VARIABLE: &str = "WARPMETER_LOG_LEVEL";

thread_local! {
    /// `Some` inside [`hold_back`]: this thread's latest line, or an empty one.
    static HELD: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn install() {
    let level = std::env::var(LEVEL_VARIABLE).ok().and_then(|name| name.parse().ok()).unwrap_or(Level::Info);
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(level.to_level_filter());
    }
}

/// Runs `work` without printing this thread's messages, as while `top` has the terminal. Returns the last, for
/// [`print()`].
pub fn hold_back(work: impl FnOnce()) -> String {
    HELD.set(Some(String::new()));
    work();
    HELD.take().unwrap_or_default()
}

/// A closed stderr is no error.
pub fn print(line: &str) {
    let _ = io::stderr().write_all(line.as_bytes());
}

struct Stderr;

impl Log for Stderr {
    /// Other crates' messages are dropped. Those of the HTTP client may hold credentials.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().split("::").next() == Some("warpmeter")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = format!("warpmeter: {}\n", printable(&record.args().to_string()));
        HELD.with_borrow_mut(|held| match held {
            Some(last) => *last = line,
            None => print(&line),
        });
    }

    fn flush(&self) {}
}
