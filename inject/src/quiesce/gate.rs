//! Holds back the calls that give the GPU work while a twin is loaded.
//!
//! It is an asymmetric reader-writer lock. Launches are the readers and need only plain stores, since the rare writer
//! runs membarrier(2) on their behalf.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, compiler_fence};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::POLL_INTERVAL;
use crate::lock;
use crate::system::{barrier, cancellation};

/// The bits of the gate's state. With `BARRIER`, whoever closes it runs a barrier on all threads.
const CLOSED: u8 = 1;
const BARRIER: u8 = 2;

/// Whether a thread is inside, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Seat(AtomicBool);

#[derive(Default)]
pub struct Gate {
    state: AtomicU8,
    /// The calls without a seat that are giving the GPU work.
    standing: AtomicU32,
    /// Set by a thread that finds it closed.
    has_waiters: AtomicBool,
    seats: Mutex<Vec<Arc<Seat>>>,
    /// When it lets threads through though it is closed.
    gives_way: Mutex<Option<Instant>>,
}

pub enum Pass<'a> {
    Seated(&'a Seat),
    Standing(&'a AtomicU32),
}

pub struct Closed<'a>(&'a Gate);

impl Gate {
    /// Spares seated threads their locked instructions from now on, if the kernel can.
    pub fn speed_up(&self) {
        self.state.fetch_or(if barrier::register() { BARRIER } else { 0 }, SeqCst);
    }

    /// For one thread's use.
    pub fn seat(&self) -> Arc<Seat> {
        let (seat, mut seats) = (Arc::<Seat>::default(), lock(&self.seats));
        seats.retain(|seat| Arc::strong_count(seat) > 1);
        seats.push(Arc::clone(&seat));
        seat
    }

    /// As [`Gate::enter`], for a thread that is not already inside by this seat.
    #[inline]
    pub fn enter_at<'a>(&'a self, seat: &'a Seat) -> Pass<'a> {
        seat.0.store(true, Relaxed);
        compiler_fence(SeqCst);
        if self.state.load(Acquire) == BARRIER {
            return Pass::Seated(seat);
        }
        // Whoever reads this in place of the end of the thread's last pass must see that pass's work too.
        seat.0.store(false, Release);
        self.enter()
    }

    /// Waits while the gate is closed, which it never is for long.
    #[cold]
    pub fn enter(&self) -> Pass<'_> {
        loop {
            self.standing.fetch_add(1, SeqCst);
            let pass = Pass::Standing(&self.standing);
            if !self.is_closed() {
                return pass;
            }
            drop(pass);
            self.has_waiters.store(true, Relaxed);
            let _deferred = cancellation::Deferred::new();
            while self.is_closed() {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    fn is_closed(&self) -> bool {
        self.state.load(SeqCst) & CLOSED != 0 && lock(&self.gives_way).is_none_or(|time| Instant::now() < time)
    }

    /// `None` if another thread has closed it. The caller must hold no [`Pass`].
    pub fn close(&self) -> Option<Closed<'_>> {
        let before = self.state.fetch_or(CLOSED, SeqCst);
        // After the barrier, each thread either shows in its seat or will see that the gate is closed.
        (before & CLOSED == 0).then(|| Closed(self)).filter(|_| before & BARRIER == 0 || barrier::on_all_threads())
    }
}

impl Closed<'_> {
    /// For work that may need a lock which a waiting thread holds.
    pub fn give_way_at(&self, time: Instant) {
        *lock(&self.0.gives_way) = Some(time);
    }

    /// Whether the calls that entered before the gate closed have all returned.
    pub fn is_empty(&self) -> bool {
        // A thread that was cancelled in a launch has left its seat taken, and has ended.
        let is_free = |seat: &Arc<Seat>| !seat.0.load(Acquire) || Arc::strong_count(seat) == 1;
        self.0.standing.load(SeqCst) == 0 && lock(&self.0.seats).iter().all(is_free)
    }

    /// Whether a thread of the program is being held back.
    pub fn has_waiters(&self) -> bool {
        self.0.has_waiters.load(Relaxed)
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        match self {
            Self::Seated(seat) => seat.0.store(false, Release),
            Self::Standing(count) => _ = count.fetch_sub(1, Release),
        }
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        *lock(&self.0.gives_way) = None;
        self.0.has_waiters.store(false, Relaxed);
        self.0.state.fetch_and(!CLOSED, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_gives_way_only_for_the_closing_that_asks() {
        let gate = Gate::default();
        let (closed, time) = (gate.close().unwrap(), Instant::now() + 50 * POLL_INTERVAL);
        closed.give_way_at(time);
        drop(gate.enter());
        assert!(Instant::now() >= time);
        drop(closed);
        assert!(gate.close().is_some_and(|_closed| gate.is_closed()));
    }

    #[test]
    fn nobody_is_inside_a_gate_that_is_closed_and_empty() {
        let (gate, work, done) = (Gate::default(), AtomicU32::new(0), AtomicBool::new(false));
        let intruded = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let seat = gate.seat();
                    while !done.load(Relaxed) {
                        let _pass = gate.enter_at(&seat);
                        work.store(work.load(Relaxed).wrapping_add(1), Relaxed);
                    }
                });
            }
            let round = |round: &u32| {
                (*round == 50).then(|| gate.speed_up());
                std::thread::sleep(POLL_INTERVAL);
                let closed = gate.close().unwrap();
                while !closed.is_empty() {
                    std::thread::sleep(POLL_INTERVAL);
                }
                let before = work.load(Relaxed);
                (0..1000).any(|_| work.load(Relaxed) != before)
            };
            let intruded = (0..300).filter(round).count();
            done.store(true, Relaxed);
            intruded
        });
        assert_eq!(intruded, 0);
    }
}
