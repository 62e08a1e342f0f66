//! The thread that samples wall time. Each sample stands for the time since the one before.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpmeter_proto::{CopyKind, DeviceId, GpuState, Progress, Sampled};

use super::call_history::{AllCounts, CallHistory};
use super::cause::{Evidence, Gaps};
use super::concurrency::Concurrency;
use super::progress::{ProgressTracker, Situation};
use super::{ActiveStream, ActiveStreams, HostCall, HostCalls, StackRequest, exit};
use crate::budget::Budget;
use crate::policy::CounterRng;
use crate::quiesce::{Activity, Quiesce};
use crate::shm::Region;
use crate::stacks::{Stack, Stacks, Thinning};
use crate::sys::{clock, loader, lock};

/// The mean time between samples: in a process's first seconds, so that a short run has enough; later; and once its GPUs
/// have long been idle.
const FIRST_INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL: Duration = Duration::from_millis(40);
const IDLE_INTERVAL: Duration = Duration::from_millis(200);
const FIRST_PERIOD: Duration = Duration::from_secs(10);
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// Queries take at most this share of the budget, however many streams there are.
const QUERY_SHARE: f64 = 0.3;
/// A longer query of one stream has waited for the program, and not the other way round.
const MAX_QUERY_COST: Duration = Duration::from_micros(40);
/// How long the host is watched after an idle moment. A gap that outlasts it is a long one.
const LOOK: Duration = Duration::from_micros(250);
/// A process is starting for this long after it has launched a kernel for the first time.
const STARTING_FOR: Duration = Duration::from_millis(100);
/// Allocations and frees are a loop's once there have been so many since then.
const MIN_LOOP_ALLOCATIONS: u64 = 8;
/// A process that has been quiet for this long shows its present stack.
const SHOW_STACK_AFTER: Duration = Duration::from_millis(500);
/// An observer that is in the driver this long after its last sample is blocked there.
const BLOCKED_AFTER: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub region: &'a Region,
    pub budget: &'a Budget,
    pub quiesce: &'a Quiesce,
    pub streams: &'a ActiveStreams,
    pub calls: &'a HostCalls,
    pub stacks: &'a Stacks,
    pub progress: &'a Mutex<ProgressTracker>,
}

/// The streams of each GPU.
type Gpus = BTreeMap<DeviceId, Vec<Arc<ActiveStream>>>;

/// What a GPU's streams have to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backlog {
    Work,
    /// Only streams that never had a kernel have work.
    Copies,
    Nothing,
    Unknown,
}

/// What it keeps from one sample to the next.
struct History {
    last_sample: Instant,
    /// The time that all samples so far stand for.
    sampled: Duration,
    gaps: BTreeMap<DeviceId, Gaps>,
    calls: CallHistory,
    /// The region's count of kernels, and when that last grew.
    kernels: (u64, Instant),
    /// The allocations and frees until then.
    early_allocations: u64,
    loaded_objects: u64,
    /// The moving average of a sample's queries, in seconds.
    query_seconds: f64,
    /// For each state, and last for pageable copies.
    thinning: [Thinning; GpuState::COUNT + 1],
}

impl Observer<'_> {
    /// Call it on a thread of the program's, before [`Self::run`] starts on another.
    pub fn stop_at_exit() {
        exit::register();
    }

    /// Returns when the process exits, or `goes_on` is false.
    pub fn run(&self, goes_on: impl Fn() -> bool) {
        let started = Instant::now();
        let mut history = History {
            last_sample: started,
            sampled: Duration::ZERO,
            gaps: BTreeMap::new(),
            calls: CallHistory::new(),
            kernels: (0, started),
            early_allocations: 0,
            loaded_objects: loader::load_count(),
            query_seconds: 0.0,
            thinning: Default::default(),
        };
        let mut concurrency = Concurrency::default();
        for index in 0.. {
            // The jitter keeps it out of step with the program's loop.
            let jitter = 0.5 + CounterRng::keyed(std::process::id()).draw(index).fraction();
            let interval = self.interval(&history, started.elapsed()).mul_f64(jitter);
            std::thread::sleep(interval);
            if !goes_on() {
                break;
            }
            concurrency.note(self.quiesce.gate.count_launching());
            self.budget.set_concurrency(concurrency.mean());
            if self.budget.is_off() || self.quiesce.hazards.why_untracked().is_some() {
                (history.last_sample, *lock(self.progress)) = (Instant::now(), ProgressTracker::default());
                self.region.counter.set_progress(Progress::default());
            } else if self.sample(&mut history, interval).is_none() {
                break;
            }
        }
        // A heartbeat that just ended would show a stopped process.
        self.region.counter.set_progress(Progress::default());
    }

    fn interval(&self, history: &History, age: Duration) -> Duration {
        let is_idle = !history.gaps.is_empty() && history.gaps.values().all(|gaps| gaps.present() > IDLE_AFTER);
        let wanted = match age < FIRST_PERIOD {
            _ if is_idle || self.budget.is_off() => IDLE_INTERVAL,
            true => FIRST_INTERVAL,
            false => INTERVAL,
        };
        let affordable = history.query_seconds / (QUERY_SHARE * self.budget.share());
        wanted.max(Duration::from_secs_f64(affordable.min(1.0)))
    }

    /// `None` once the process exits.
    fn sample(&self, history: &mut History, interval: Duration) -> Option<()> {
        let (started, before) = (Instant::now(), self.calls.counts());
        let objects = loader::load_count();
        if std::mem::replace(&mut history.loaded_objects, objects) != objects {
            exit::register();
        }
        let gpus = self.gpus(history);
        let (asked_at, mut queries) = (Instant::now(), 0);
        let found = exit::unless_exiting(|| self.poll(&gpus, history, &mut queries))?;
        let query_time = asked_at.elapsed().min(MAX_QUERY_COST * queries);
        history.query_seconds += (query_time.as_secs_f64() - history.query_seconds) / 16.0;

        let evidence = self.look_at_host(history, &gpus, &found, &before, started);
        let [is_in_pageable_copy, is_in_pinned_copy] =
            [HostCall::PageableCopy, HostCall::PinnedCopy].map(|call| history.calls.is_any_in(call, &before));

        let is_blocked = HostCall::ALL.into_iter().any(|call| history.calls.is_any_in(call, &before));
        self.publish_progress(&found, is_blocked, evidence);

        // A process that was stopped, or starved of processors, was not in this one state all along.
        let elapsed = (started - history.last_sample).min(interval + IDLE_INTERVAL) + started.elapsed();
        (history.last_sample, history.sampled) = (Instant::now(), history.sampled + elapsed);
        for ((device, streams), found) in gpus.iter().zip(found) {
            let (state, stack) = match found {
                Backlog::Unknown => continue,
                Backlog::Work => (GpuState::Busy, None),
                Backlog::Copies => (GpuState::Copying, None),
                Backlog::Nothing => self.explain(evidence, streams, history.gaps.entry(*device).or_default(), elapsed),
            };
            self.region.counter.add_state(*device, state, elapsed.as_nanos() as u64, is_in_pageable_copy);
            // A query takes the driver's lock. That costs the program time only if the GPU waits for its next call.
            if matches!(state, GpuState::Launches | GpuState::Synchronization) {
                self.budget.spend_from_income(self.region, query_time);
            }
            if self.budget.settings.takes_stacks() {
                let (device, seconds) = (*device, elapsed.as_secs_f64());
                let has_wait = evidence.waits.is_any();
                let sample = Sample { device, state, seconds, has_wait, is_in_pageable_copy, is_in_pinned_copy };
                self.add_stack(&history.thinning, streams, sample, stack);
            }
        }
        Some(())
    }

    /// A GPU that is new gets its history here.
    fn gpus(&self, history: &mut History) -> Gpus {
        let mut gpus = Gpus::new();
        self.streams.all().into_iter().for_each(|stream| gpus.entry(stream.device()).or_default().push(stream));
        for device in gpus.keys() {
            if let Entry::Vacant(gaps) = history.gaps.entry(*device) {
                // It has waited for its first work until now.
                self.region.counter.add_state(*device, GpuState::Pause, history.sampled.as_nanos() as u64, false);
                gaps.insert(Gaps::default());
            }
        }
        gpus
    }

    /// What the host has done since the sample `started`, when its calls stood at `before`.
    fn look_at_host(
        &self,
        history: &mut History,
        gpus: &Gpus,
        found: &[Backlog],
        before: &AllCounts,
        started: Instant,
    ) -> Evidence {
        let is_any_busy = found.contains(&Backlog::Work) || found.contains(&Backlog::Copies);
        let is_host_running = found.contains(&Backlog::Nothing) && !is_any_busy && self.watch_lead_thread();
        let read_backs = gpus.keys().map(|it| self.region.counter.copies(*it, CopyKind::PinnedFromDevice)).sum();
        let of_calls = history.calls.note(before, &self.calls.counts(), read_backs, is_any_busy);
        let kernels = self.region.counter.kernel_count();
        let allocations = before[HostCall::Allocation as usize].ended;
        if kernels != history.kernels.0 {
            (history.kernels, history.early_allocations) = ((kernels, started), allocations);
            history.gaps.values_mut().for_each(Gaps::forget_earlier);
        }
        let is_starting = history.kernels.1.elapsed() < STARTING_FOR || self.quiesce.hazards.is_program_loading();
        let allocations_recur = allocations >= history.early_allocations + MIN_LOOP_ALLOCATIONS;
        Evidence { is_starting, allocations_recur, is_other_gpu_busy: is_any_busy, is_host_running, ..of_calls }
    }

    /// What each GPU is doing. It counts the streams that it asks about in `queries`.
    fn poll(&self, gpus: &Gpus, history: &mut History, queries: &mut u32) -> Vec<Backlog> {
        // While code is loaded, the driver may hold a lock for as long as the GPU works.
        let may_ask = !self.quiesce.hazards.is_program_loading();
        let poll = |(device, streams): (&DeviceId, &Vec<Arc<ActiveStream>>)| {
            let mut streams = Vec::from_iter(streams.iter().map(|stream| (stream, stream.take_submissions())));
            // Kernels count before copies, and a stream that has just been given work is the likeliest to have some.
            streams.sort_by_cached_key(|(stream, was_fed)| (stream.only_copies(), !was_fed));
            let was_any_fed = streams.iter().any(|(_, was_fed)| *was_fed);
            if let Some((stream, _)) = streams.iter().find(|(_, was_fed)| *was_fed) {
                lock(self.progress).note_submission(stream);
            }
            streams.retain(|(stream, _)| stream.may_have_work());
            let mut answers = streams.iter().map(|(stream, _)| {
                *queries += 1;
                (stream, if may_ask { stream.poll(self.quiesce) } else { Activity::Unknown })
            });
            let found = match answers.find(|(_, activity)| *activity != Activity::Idle) {
                None => Backlog::Nothing,
                Some((stream, Activity::Busy)) if stream.only_copies() => Backlog::Copies,
                Some((stream, Activity::Busy)) => {
                    lock(self.progress).note_busy(stream);
                    Backlog::Work
                }
                // Nothing can be asked during a capture. One that outlasts a sample has left the GPU idle.
                Some(_) if !was_any_fed && self.quiesce.streams.is_capturing() => Backlog::Nothing,
                Some(_) => Backlog::Unknown,
            };
            if was_any_fed || found != Backlog::Nothing {
                history.gaps.entry(*device).or_default().end();
            }
            found
        };
        gpus.iter().map(poll).collect()
    }

    /// Keeps the heartbeat going while the observer is blocked in a query. Call it regularly from another thread.
    ///
    /// A launch into a full stream holds that stream's lock until a kernel ends, and a query waits for the lock. Without
    /// a heartbeat, a process that waits for its GPU like that would pass for a stopped one.
    pub fn publish_if_blocked(&self) {
        if !exit::is_observer_in_driver() || lock(self.progress).since_last_sample() < BLOCKED_AFTER {
            return;
        }
        for stream in self.streams.all() {
            if stream.take_submissions() {
                lock(self.progress).note_submission(&stream);
            }
        }
        self.publish_progress(&[Backlog::Work], true, Evidence::default());
    }

    /// `is_blocked` says that a thread is in a wait, a copy or an allocation.
    fn publish_progress(&self, found: &[Backlog], is_blocked: bool, evidence: Evidence) {
        let mut tracker = lock(self.progress);
        let stack = match tracker.quiet() > SHOW_STACK_AFTER && self.may_read_stacks() {
            true => self.stacks.of_lead(),
            false => Stack::default(),
        };
        let situation = Situation {
            // What keeps the observer from asking is a load, which waits for the GPU.
            has_work: found.iter().any(|found| *found != Backlog::Nothing),
            // A launch blocks once the driver's queue is full.
            is_blocked: is_blocked || self.quiesce.gate.has_any_inside() || self.quiesce.hazards.is_program_loading(),
            communicates: self.calls.has_launched_collectives(),
            evidence: Evidence { purpose: stack.purpose(), gap_length: tracker.quiet(), ..evidence },
        };
        let stack = self.stacks.store(self.region, &tracker.worth_storing(stack));
        self.region.counter.set_progress(tracker.next(situation, stack));
    }

    fn may_read_stacks(&self) -> bool {
        self.budget.settings.takes_stacks() && self.stacks.can_read_other_threads()
    }

    /// Sleeps through the look, and says whether the lead thread ran for most of it.
    fn watch_lead_thread(&self) -> bool {
        let (thread, started) = (self.stacks.lead_thread(), Instant::now());
        let before = clock::processor_nanos(thread);
        std::thread::sleep(LOOK);
        u128::from(clock::processor_nanos(thread).saturating_sub(before))
            > started.elapsed().min(4 * LOOK).as_nanos() / 4
    }

    /// The state of an idle GPU, with the lead thread's stack if that was read for it.
    fn explain(
        &self,
        mut evidence: Evidence,
        streams: &[Arc<ActiveStream>],
        gaps: &mut Gaps,
        elapsed: Duration,
    ) -> (GpuState, Option<Stack>) {
        evidence.gap_has_ended = streams.iter().any(|stream| stream.has_new_submissions());
        evidence.is_starting |= self.quiesce.streams.is_capturing() && !evidence.gap_has_ended;
        if !evidence.is_long_gap() {
            return (evidence.state(), None);
        }
        evidence.gap_recurs = gaps.extend(elapsed);
        evidence.gap_length = gaps.present();
        let may_read = self.may_read_stacks();
        evidence.only_blocks = gaps.note_look(evidence.is_host_running) && !may_read;
        let stack = if may_read && !evidence.is_other_gpu_busy { Some(self.stacks.of_lead()) } else { None };
        evidence.purpose = stack.as_ref().map(Stack::purpose).unwrap_or_default();
        (evidence.state(), stack)
    }

    /// Adds a sample to the lead thread's `stack`, or asks the thread that is at fault for its own.
    fn add_stack(&self, thinning: &[Thinning], streams: &[Arc<ActiveStream>], sample: Sample, stack: Option<Stack>) {
        let Sample { device, state, seconds, has_wait, is_in_pageable_copy, is_in_pinned_copy } = sample;
        let ask = |of, sampled, thinning: &Thinning| {
            let weight = thinning.next();
            weight.inspect(|weight| self.calls.request_stack(of, sampled, seconds * weight)).is_some()
        };
        if is_in_pageable_copy {
            ask(StackRequest::Call(HostCall::PageableCopy), Sampled::PageableCopy(device), &thinning[GpuState::COUNT]);
        }
        let (sampled, thinning) = (Sampled::State(device, state), &thinning[state as usize]);
        let add = |stack: &Stack| self.stacks.add_sample(self.region, sampled, stack, seconds);
        match (state, stack) {
            (GpuState::Pause, stack) if self.stacks.can_read_other_threads() => {
                add(&stack.unwrap_or_else(|| self.stacks.of_lead()).outline());
            }
            (_, Some(stack)) => add(&stack),
            (GpuState::Copying, _) if is_in_pinned_copy => {
                _ = ask(StackRequest::Call(HostCall::PinnedCopy), sampled, thinning)
            }
            (GpuState::Synchronization, _) if has_wait => {
                _ = ask(StackRequest::Call(HostCall::Wait), sampled, thinning)
            }
            (GpuState::Allocation, _) => _ = ask(StackRequest::Call(HostCall::Allocation), sampled, thinning),
            (GpuState::Launches | GpuState::Synchronization, _) if self.stacks.can_read_other_threads() => {
                add(&self.stacks.of_lead())
            }
            // A native thread's stack can be had only at its next call, which is the one that ends the gap.
            (GpuState::Launches | GpuState::Synchronization | GpuState::HostWork, _) => {
                let is_requested = ask(StackRequest::Submission, sampled, thinning);
                if is_requested {
                    streams.iter().for_each(|stream| stream.request_stack());
                }
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Sample {
    device: DeviceId,
    state: GpuState,
    seconds: f64,
    /// Whether the host waits by calls that have a hook.
    has_wait: bool,
    is_in_pageable_copy: bool,
    is_in_pinned_copy: bool,
}
