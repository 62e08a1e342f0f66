//! The command's back end for `log`: one line on stderr for each message.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use log::{Level, Log, Metadata, Record};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::format::names::printable;
use crate::os::lock::lock;
use crate::os::signals;

/// `error`, `warn`, `info` or `debug`. Errors are always printed, since a failed command's parent reads them.
const LEVEL_VARIABLE: &str = "WARPMETER_LOG_LEVEL";
/// Lines that find this much waiting for stderr are dropped.
const MAX_QUEUED_BYTES: usize = 64 << 10;
/// The longest that the end of the process waits for stderr.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static IS_QUEUED: AtomicBool = AtomicBool::new(false);
static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, dropped: 0, has_writer: false });
static WRITER_ENDED: Condvar = Condvar::new();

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

/// From now on no message waits for stderr, which may be a pipe that nobody reads. Flush the logger before exiting.
pub fn never_block() {
    IS_QUEUED.store(true, Relaxed);
    std::panic::set_hook(Box::new(|panic| {
        let trace = Backtrace::capture();
        let trace = if trace.status() == BacktraceStatus::Captured { trace.to_string() } else { String::new() };
        print(&format!("warpmeter: {panic}\n{trace}"));
        Stderr.flush();
    }));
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
    if IS_QUEUED.load(Relaxed) {
        lock(&QUEUE).push(line);
    } else {
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

/// The lines that wait for stderr. A thread writes them and then ends, so an idle agent has none.
struct Queue {
    lines: VecDeque<String>,
    bytes: usize,
    /// Once one is dropped, so are all until the queue is empty. So their count stands where they would have.
    dropped: u64,
    has_writer: bool,
}

impl Queue {
    fn push(&mut self, line: &str) {
        if self.dropped > 0 || self.bytes >= MAX_QUEUED_BYTES {
            self.dropped += 1;
        } else {
            self.bytes += line.len();
            self.lines.push_back(line.to_owned());
        }
        if !self.has_writer {
            // If it cannot start, the next line tries again.
            let start = || thread::Builder::new().name("log".into()).spawn(write_queue);
            self.has_writer = signals::with_all_blocked(start).is_ok();
        }
    }

    /// The writer's next line. It must end at `None`.
    fn pop(&mut self) -> Option<String> {
        if let Some(line) = self.lines.pop_front() {
            self.bytes -= line.len();
            return Some(line);
        }
        if self.dropped > 0 {
            let count = std::mem::take(&mut self.dropped);
            return Some(format!("warpmeter: messages left out while stderr was full: {count}\n"));
        }
        self.has_writer = false;
        None
    }
}

fn write_queue() {
    let next = || lock(&QUEUE).pop();
    while let Some(line) = next() {
        write_waiting(line.as_bytes());
    }
    WRITER_ENDED.notify_all();
}

/// Waits for room even if another process has made stderr non-blocking.
fn write_waiting(mut bytes: &[u8]) {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(&stderr, bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None),
            _ => return,
        }
    }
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

    fn flush(&self) {
        drop(WRITER_ENDED.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, |queue| queue.has_writer));
    }
}
