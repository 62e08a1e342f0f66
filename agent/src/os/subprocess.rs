//! Runs a function of untrusted text in a child process, where the kernel limits its CPU time. A thread would not do:
//! one that is stuck cannot be stopped.
//!
//! The limit is a token bucket of CPU time, enforced with `ITIMER_PROF`.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::process;

/// Each call adds this much CPU time to the bucket, which holds up to `MAX_CREDIT`.
const CREDIT_PER_CALL: Duration = Duration::from_millis(2);
const MAX_CREDIT: Duration = Duration::from_millis(500);
/// How long an answer may take on a busy machine.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// After a child has died, calls fail for this long before another is started.
const RESTART_BACKOFF: Duration = Duration::from_secs(10);
const STACK_BYTES: usize = 64 << 20;

/// It may allocate. It must take no lock but the allocator's, since it runs after a `fork`.
type Function = fn(&str) -> String;

pub struct Subprocess {
    function: Function,
    child: Option<(Pid, UnixStream)>,
    failed: Option<Instant>,
}

impl Subprocess {
    pub const fn new(function: Function) -> Self {
        Self { function, child: None, failed: None }
    }

    /// `None` if the child died or timed out in this call, or in a recent one.
    pub fn call(&mut self, input: &str) -> Option<String> {
        if self.failed.is_some_and(|failed| failed.elapsed() < RESTART_BACKOFF) {
            return None;
        }
        self.exchange(input).inspect_err(|_| self.failed = Some(Instant::now())).ok()
    }

    fn exchange(&mut self, input: &str) -> io::Result<String> {
        let (pid, mut socket) = self.child.take().map_or_else(|| start(self.function), Ok)?;
        let output = send(&mut socket, input).and_then(|()| receive(&mut socket));
        match &output {
            Ok(_) => self.child = Some((pid, socket)),
            Err(error) => {
                // Only a child that still holds its socket is sure to still have its PID.
                if error.kind() == ErrorKind::WouldBlock {
                    let _ = kill_process(pid, Signal::KILL);
                }
                drop(socket);
                let _ = waitpid(Some(pid), WaitOptions::empty());
            }
        }
        output
    }
}

fn start(function: Function) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(REPLY_TIMEOUT))?;
    ours.set_write_timeout(Some(REPLY_TIMEOUT))?;
    // The child runs on the stack of the thread that forks it.
    let fork = move || process::fork_with(theirs, |socket| _ = serve(function, socket));
    let pid = thread::Builder::new().name("fork".into()).stack_size(STACK_BYTES).spawn(fork)?.join();
    Ok((pid.map_err(|_| ErrorKind::Other)??, ours))
}

/// Ends when the parent does, with the socket.
fn serve(function: Function, mut socket: UnixStream) -> io::Result<()> {
    let mut limit = MAX_CREDIT;
    loop {
        let input = receive(&mut socket)?;
        limit = (limit + CREDIT_PER_CALL).min(process::cpu_time() + MAX_CREDIT);
        process::die_at_cpu_time(limit);
        send(&mut socket, &function(&input))?;
    }
}

fn send(socket: &mut UnixStream, text: &str) -> io::Result<()> {
    socket.write_all(&[&text.len().to_ne_bytes(), text.as_bytes()].concat())
}

fn receive(socket: &mut UnixStream) -> io::Result<String> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut bytes)?;
    String::from_utf8(bytes).map_err(io::Error::other)
}
