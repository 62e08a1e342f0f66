//! Follows for how long the process has given its GPUs no work, and what it waits for. Aggregators find hangs by that.

use std::time::{Duration, Instant};

use warpmeter_proto::{Progress, ShapeId, StackId, WaitingFor};

use super::ActiveStream;
use super::cause::Evidence;
use crate::stacks::{Purpose, Stack};

/// A longer time between two samples was spent stopped, and is no time without progress.
const MAX_STEP: Duration = Duration::from_secs(3);

/// The whole process at a sample.
#[derive(Clone, Copy)]
pub struct Situation {
    pub has_work: bool,
    /// A thread is in a call that waits for a GPU.
    pub is_blocked: bool,
    /// It has launched kernels of NCCL's, or of a library like it, for which the host may wait by polling.
    pub communicates: bool,
    pub evidence: Evidence,
}

pub struct ProgressTracker {
    heartbeat: u64,
    last_sample: Instant,
    quiet: Duration,
    /// The part of `quiet` up to the last sample that found it waiting for a GPU, and the longest such part so far.
    wait: Duration,
    longest_wait: Duration,
    last_shape: Option<ShapeId>,
    last_stack: Stack,
}

impl Default for ProgressTracker {
    fn default() -> Self {
        let (heartbeat, quiet, wait, longest_wait, last_shape, last_stack) = Default::default();
        Self { heartbeat, last_sample: Instant::now(), quiet, wait, longest_wait, last_shape, last_stack }
    }
}

impl ProgressTracker {
    pub fn since_last_sample(&self) -> Duration {
        self.last_sample.elapsed()
    }

    pub fn quiet(&self) -> Duration {
        self.quiet
    }

    pub fn note_submission(&mut self, stream: &ActiveStream) {
        self.longest_wait = self.longest_wait.max(std::mem::take(&mut self.wait));
        (self.quiet, self.last_sample) = (Duration::ZERO, Instant::now());
        if !stream.only_copies() {
            self.last_shape = stream.last_shape();
        }
    }

    /// Of several streams, one that still has work says the most.
    pub fn note_busy(&mut self, stream: &ActiveStream) {
        self.last_shape = stream.last_shape();
    }

    /// A thread's whole stack is stored only once it has stood still.
    pub fn worth_storing(&mut self, stack: Stack) -> Stack {
        let before = std::mem::replace(&mut self.last_stack, stack);
        if before == self.last_stack { before } else { self.last_stack.outline() }
    }

    pub fn next(&mut self, situation: Situation, stack: Option<StackId>) -> Progress {
        let Situation { has_work, is_blocked, communicates, evidence } = situation;
        let waiting_for = match evidence.purpose {
            _ if has_work && (is_blocked || communicates) => WaitingFor::Gpu,
            _ if has_work => WaitingFor::Unknown,
            Purpose::Collective | Purpose::Backward => WaitingFor::Peers,
            _ if evidence.waits_for_requests() => WaitingFor::Requests,
            _ => WaitingFor::Host,
        };
        let step = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        self.quiet += step.min(MAX_STEP);
        if waiting_for == WaitingFor::Gpu {
            self.wait = self.quiet;
        }
        self.heartbeat += 1;
        Progress {
            heartbeat: self.heartbeat,
            quiet_nanos: self.quiet.as_nanos() as u64,
            waiting_for,
            longest_wait_nanos: self.longest_wait.as_nanos() as u64,
            last_shape: self.last_shape,
            stack,
        }
    }
}
