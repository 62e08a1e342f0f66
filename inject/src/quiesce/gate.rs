//! Holds back the calls that give the GPU work while a twin is loaded.
//!
//! It is an asymmetric reader-writer lock. Launches are the readers and need only plain stores, since the rare writer
//! runs membarrier(2) on their behalf.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, compiler_fence};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::poll::{Activity, GRACE, POLL_INTERVAL, spin};
use crate::sys::{barrier, cancellation, lock};

/// The bits of the gate's state. With `BARRIER`, whoever closes it runs a barrier on all threads.
const CLOSED: u8 = 1;
const BARRIER: u8 = 2;

/// Whether one thread is inside the gate. It has a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct ThreadFlag(AtomicU8);

/// What a thread is inside the gate for. These are the values of its flag, which is `OUTSIDE` otherwise.
#[derive(Clone, Copy)]
pub enum Entry {
    Launch = 1,
    /// Also a launch that [`Gate::count_launching`] has counted.
    Other = 2,
}

const OUTSIDE: u8 = 0;

impl ThreadFlag {
    /// A thread that was cancelled in a call has left its flag set, and has ended.
    fn is_inside(self: &Arc<Self>) -> bool {
        self.0.load(Acquire) != OUTSIDE && Arc::strong_count(self) > 1
    }
}

#[derive(Default)]
pub struct Gate {
    state: AtomicU8,
    /// The calls inside that have no [`ThreadFlag`].
    counted: AtomicU32,
    /// Set by a thread that finds it closed.
    has_waiters: AtomicBool,
    flags: Mutex<Vec<Arc<ThreadFlag>>>,
    /// From this time on it lets threads through though it is closed.
    expiry: Mutex<Option<Instant>>,
}

/// While it lives, its thread is inside the gate.
pub enum Guard<'a> {
    Fast(&'a ThreadFlag),
    Counted(&'a AtomicU32),
}

/// While it lives, no thread enters the gate.
pub struct ClosedGate<'a>(&'a Gate);

impl Gate {
    /// Registers membarrier(2), so that launching threads need only a plain store. Until then, and on a kernel without
    /// it, they use an atomic counter.
    pub fn register_barrier(&self) {
        if barrier::register() {
            self.state.fetch_or(BARRIER, SeqCst);
        }
    }

    /// For one thread's use.
    pub fn new_flag(&self) -> Arc<ThreadFlag> {
        let (flag, mut flags) = (Arc::<ThreadFlag>::default(), lock(&self.flags));
        flags.retain(|flag| Arc::strong_count(flag) > 1);
        flags.push(Arc::clone(&flag));
        flag
    }

    /// As [`Gate::enter`], for a thread that is not already inside by this flag.
    #[inline]
    pub fn enter_fast<'a>(&'a self, flag: &'a ThreadFlag, entry: Entry) -> Guard<'a> {
        flag.0.store(entry as u8, Relaxed);
        compiler_fence(SeqCst);
        if self.state.load(Acquire) == BARRIER {
            return Guard::Fast(flag);
        }
        // A writer may read this store and not the one that ended the thread's last call. It must then see that call's
        // work too.
        flag.0.store(OUTSIDE, Release);
        self.enter()
    }

    /// Waits while the gate is closed.
    #[cold]
    pub fn enter(&self) -> Guard<'_> {
        loop {
            self.counted.fetch_add(1, SeqCst);
            let guard = Guard::Counted(&self.counted);
            if !self.is_closed() {
                return guard;
            }
            drop(guard);
            self.has_waiters.store(true, Relaxed);
            let _deferred = cancellation::Deferred::new();
            // Most closings are for a single query, which is far shorter than a sleep.
            spin(GRACE, || Activity::idle_if(self.state.load(Relaxed) & CLOSED == 0));
            while self.is_closed() {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// While the gate is open, the answer may be out of date at once.
    pub fn has_any_inside(&self) -> bool {
        self.counted.load(SeqCst) != 0 || lock(&self.flags).iter().any(ThreadFlag::is_inside)
    }

    /// The threads that are in a launch by the fast path. Each launch counts once, so a thread that is blocked does not.
    pub fn count_launching(&self) -> usize {
        let mark =
            |flag: &ThreadFlag| flag.0.compare_exchange(Entry::Launch as u8, Entry::Other as u8, Relaxed, Relaxed);
        lock(&self.flags).iter().filter_map(|flag| mark(flag).ok()).count()
    }

    fn is_closed(&self) -> bool {
        self.state.load(SeqCst) & CLOSED != 0 && lock(&self.expiry).is_none_or(|time| Instant::now() < time)
    }

    /// `None` if another thread has closed it. The caller must hold no [`Guard`].
    pub fn close(&self) -> Option<ClosedGate<'_>> {
        let before = self.state.fetch_or(CLOSED, SeqCst);
        if before & CLOSED != 0 {
            return None;
        }
        let closed = ClosedGate(self);
        // After the barrier, each thread either shows in its flag or will see that the gate is closed.
        let is_visible = before & BARRIER == 0 || barrier::on_all_threads();
        if is_visible { Some(closed) } else { None }
    }
}

impl ClosedGate<'_> {
    /// Lets threads through from this time on. It is for work that may need a lock which a waiting thread holds.
    pub fn expire_at(&self, time: Instant) {
        *lock(&self.0.expiry) = Some(time);
    }

    /// Runs `work`, and lets threads through if that takes longer than `limit`. `None` in that case.
    pub fn hold_for<T>(&self, limit: Duration, work: impl FnOnce() -> T) -> Option<T> {
        self.expire_at(Instant::now() + limit);
        let result = work();
        lock(&self.0.expiry).take_if(|time| Instant::now() < *time).map(|_| result)
    }

    /// Whether the calls that entered before the gate closed have all returned.
    pub fn is_empty(&self) -> bool {
        !self.0.has_any_inside()
    }

    /// Whether a thread of the program is being held back.
    pub fn has_waiters(&self) -> bool {
        self.0.has_waiters.load(Relaxed)
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn leave(count: &AtomicU32) {
            count.fetch_sub(1, Release);
        }
        match self {
            Self::Fast(flag) => flag.0.store(OUTSIDE, Release),
            Self::Counted(count) => leave(count),
        }
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        *lock(&self.0.expiry) = None;
        self.0.has_waiters.store(false, Relaxed);
        self.0.state.fetch_and(!CLOSED, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_holds_only_for_the_closing_that_set_it() {
        let gate = Gate::default();
        let (closed, time) = (gate.close().unwrap(), Instant::now() + 50 * POLL_INTERVAL);
        closed.expire_at(time);
        drop(gate.enter());
        assert!(Instant::now() >= time);
        drop(closed);
        assert!(gate.close().is_some_and(|_closed| gate.is_closed()));
    }

    #[test]
    fn a_hold_that_ends_in_time_leaves_it_closed_and_one_that_does_not_leaves_it_open() {
        let gate = Gate::default();
        let closed = gate.close().unwrap();
        assert_eq!((closed.hold_for(Duration::from_secs(3600), || 1), *lock(&gate.expiry)), (Some(1), None));
        assert_eq!(closed.hold_for(POLL_INTERVAL, || drop(gate.enter())), None);
        assert!(!gate.is_closed());
    }

    #[test]
    fn a_launch_is_counted_once_and_stays_inside() {
        let gate = Gate { state: BARRIER.into(), ..Gate::default() };
        let flags = [(); 3].map(|()| gate.new_flag());
        let inside = [gate.enter_fast(&flags[0], Entry::Launch), gate.enter_fast(&flags[1], Entry::Other)];
        assert_eq!((gate.count_launching(), gate.count_launching(), gate.has_any_inside()), (1, 0, true));
        drop(inside);
        assert!(!gate.has_any_inside());
    }

    #[test]
    fn nobody_is_inside_a_gate_that_is_closed_and_empty() {
        let (gate, work, done) = (Gate::default(), AtomicU32::new(0), AtomicBool::new(false));
        let intruded = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let flag = gate.new_flag();
                    while !done.load(Relaxed) {
                        let _inside = gate.enter_fast(&flag, Entry::Launch);
                        work.store(work.load(Relaxed).wrapping_add(1), Relaxed);
                    }
                });
            }
            let mut intruded = 0;
            for round in 0..300 {
                if round == 50 {
                    gate.register_barrier();
                }
                std::thread::sleep(POLL_INTERVAL);
                let closed = gate.close().unwrap();
                while !closed.is_empty() {
                    std::thread::sleep(POLL_INTERVAL);
                }
                let before = work.load(Relaxed);
                intruded += usize::from((0..1000).any(|_| work.load(Relaxed) != before));
            }
            done.store(true, Relaxed);
            intruded
        });
        assert_eq!(intruded, 0);
    }
}
