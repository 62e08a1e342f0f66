//! Runs a function of untrusted text in a child process, where the kernel limits its CPU time.
//! A thread would not do: one that is stuck cannot be stopped.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::process;

/// Each question earns the child this much CPU time, and it can save up to `MOST_CREDIT`.
const ALLOWANCE: Duration = Duration::from_millis(2);
const MOST_CREDIT: Duration = Duration::from_millis(500);
/// How long an answer may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(5);
/// The pause after a child's end, in which questions get no answer.
const REST: Duration = Duration::from_secs(10);
const STACK_BYTES: usize = 64 << 20;

/// It may allocate. It must take no other lock, since it runs after a `fork`.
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

    /// `None` if this question, or a recent one, was too much for the child.
    pub fn ask(&mut self, question: &str) -> Option<String> {
        if self.failed.is_some_and(|failed| failed.elapsed() < REST) {
            return None;
        }
        self.exchange(question).inspect_err(|_| self.failed = Some(Instant::now())).ok()
    }

    fn exchange(&mut self, question: &str) -> io::Result<String> {
        let (pid, mut socket) = self.child.take().map_or_else(|| start(self.function), Ok)?;
        let answer = send(&mut socket, question).and_then(|()| receive(&mut socket));
        match &answer {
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
        answer
    }
}

fn start(function: Function) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    // The child runs on the stack of the thread that forks it.
    let fork = move || process::fork_with(theirs, |socket| _ = serve(function, socket));
    let pid = thread::Builder::new().name("confined".into()).stack_size(STACK_BYTES).spawn(fork)?.join();
    Ok((pid.map_err(|_| ErrorKind::Other)??, ours))
}

/// Ends when the parent does, with the socket.
fn serve(function: Function, mut socket: UnixStream) -> io::Result<()> {
    let mut limit = MOST_CREDIT;
    loop {
        let question = receive(&mut socket)?;
        limit = (limit + ALLOWANCE).min(process::cpu_time() + MOST_CREDIT);
        process::die_at_cpu_time(limit);
        send(&mut socket, &function(&question))?;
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
