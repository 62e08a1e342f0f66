//! Everything that the receiver has not accepted yet, and what becomes of a request after each kind of answer.
//!
//! A request that found the receiver unavailable is tried again unchanged, so that the receiver can drop duplicates.
//! One that was too large is halved. The specification forbids retrying one that was refused, so its counts wait for
//! the next export, and go out in front of it.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

use opentelemetry_proto::tonic::resource::v1::Resource;

use super::body::Body;
use crate::accounting::handover::Edit;
use crate::model::receipt::{EncodedRequest, MAX_IN_DOUBT_BYTES};
use crate::model::snapshot::DeliveryCounts;

/// A request of no more items than this that is too large counts as refused.
const MIN_REQUEST: usize = 32;
/// How many times counts may be called invalid while newer ones wait behind them, and how many until they are given up.
/// Prometheus refuses points that come out of order, so the newer ones are not sent at once.
const MAX_INVALID_IN_ORDER: u32 = 3;
const MAX_INVALID: u32 = 10;
/// A request is halved after this many failures in a row that its size may explain: timeouts, and resets.
const MAX_SUSPECT_FAILURES: u32 = 3;

/// What waits to be sent.
pub trait Queue: Clone + Debug + Default + Send + 'static {
    type Item: Clone + Debug + Send + Sync;
    /// Whether refused items are repeated only in front of new ones. If not, each round repeats them.
    const WAITS_FOR_NEW_ITEMS: bool = true;

    /// Returns how many items had to be dropped for room.
    fn add(&mut self, items: Vec<Self::Item>) -> usize;
    /// The oldest items, as many as one request may have, and at most `limit`.
    fn take(&mut self, limit: usize) -> Vec<Self::Item>;
    fn is_empty(&self) -> bool;
    /// The same items give the same bytes.
    fn encode<'a>(items: &'a [Self::Item], resource: &Resource) -> Body<'a>;

    /// Whether an item that was refused is sent again with the next export.
    fn outlives_refusal(_item: &Self::Item) -> bool {
        false
    }

    /// For items that the receiver keeps calling invalid, as it does old ones: moves to `newer` what can go under that
    /// queue's time, and drops what that makes needless. Returns how many it dropped.
    fn renew(&mut self, _newer: &mut Self) -> usize {
        0
    }

    /// Writes an outbox to the handover file, if this kind of item is kept there.
    fn save(_outbox: &Outbox<Self>, _edit: &mut Edit<'_>) {}
}

#[derive(Debug)]
pub struct Request<Item> {
    pub items: Arc<Vec<Item>>,
    /// Its items have been refused before.
    is_repeat: bool,
}

#[derive(Debug)]
pub struct Outbox<Q: Queue> {
    /// In the order in which they are sent.
    pub requests: VecDeque<Request<Q::Item>>,
    pub refused: Q,
    pub queue: Q,
    pub deliveries: DeliveryCounts,
    /// The most items in a request, if the receiver has found one too large.
    limit: Option<usize>,
    /// The exports in a row at which repeats were called invalid.
    invalid: u32,
    suspect_failures: u32,
    /// The last attempts have had to halve a request, and have no time for more failures before the next is halved.
    halves_at_once: bool,
    /// Something was refused in this round, and the queue must not overtake it.
    is_blocked: bool,
}

impl<Q: Queue> Default for Outbox<Q> {
    fn default() -> Self {
        let (requests, refused, queue, deliveries, limit, invalid, suspect_failures, halves_at_once, is_blocked) =
            Default::default();
        Self { requests, refused, queue, deliveries, limit, invalid, suspect_failures, halves_at_once, is_blocked }
    }
}

impl<Q: Queue> Outbox<Q> {
    pub fn add(&mut self, items: Vec<Q::Item>) {
        self.deliveries.dropped += self.queue.add(items) as u64;
    }

    /// Adds a request that may have reached the receiver already.
    pub fn add_request(&mut self, items: Vec<Q::Item>) {
        if !items.is_empty() {
            self.requests.push_back(Request { items: Arc::new(items), is_repeat: false });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.refused.is_empty() && self.queue.is_empty()
    }

    /// The requests that would empty it, in order. `None` if they take more than [`MAX_IN_DOUBT_BYTES`].
    pub fn encode_all(&self, resource: &Resource) -> Option<Vec<EncodedRequest>> {
        let (mut encoded, mut room) = (Vec::new(), MAX_IN_DOUBT_BYTES);
        let mut encode = |items: &[Q::Item]| {
            let body = Q::encode(items, resource);
            room = room.checked_sub(body.length())?;
            encoded.push(EncodedRequest::new(&body.into_bytes()));
            Some(())
        };
        for request in &self.requests {
            encode(&request.items)?;
        }
        for mut queue in [self.refused.clone(), self.queue.clone()] {
            while !queue.is_empty() {
                encode(&queue.take(self.limit.unwrap_or(usize::MAX)))?;
            }
        }
        Some(encoded)
    }

    /// Begins a round of requests, which may start with refused counts.
    pub fn begin(&mut self) {
        if !self.requests.is_empty() || (Q::WAITS_FOR_NEW_ITEMS && self.queue.is_empty()) {
            return;
        }
        self.is_blocked = false;
        if self.refused.is_empty() {
            self.invalid = 0;
        }
        while !self.refused.is_empty() {
            let items = Arc::new(self.refused.take(self.limit.unwrap_or(usize::MAX)));
            self.requests.push_back(Request { items, is_repeat: true });
        }
    }

    /// Cuts the queue into requests, if it is its turn. Returns whether it did.
    pub fn make_requests(&mut self, must_keep_order: bool) -> bool {
        let is_its_turn = self.requests.is_empty() && !self.queue.is_empty() && !(self.is_blocked && must_keep_order);
        while is_its_turn && !self.queue.is_empty() {
            let items = self.queue.take(self.limit.unwrap_or(usize::MAX));
            self.add_request(items);
        }
        is_its_turn
    }

    /// The items to send now. They stay until one of the next four functions says what became of them.
    pub fn next(&mut self) -> Option<Arc<Vec<Q::Item>>> {
        while self.requests.front()?.items.len() > self.limit.unwrap_or(usize::MAX) && self.halve() {}
        self.requests.front().map(|request| Arc::clone(&request.items))
    }

    /// The receiver has taken all of the items but `rejected`, which must not be sent again.
    pub fn accepted(&mut self, rejected: u64) {
        let Some(request) = self.requests.pop_front() else { return };
        self.deliveries.accepted += request.items.len() as u64 - rejected;
        self.deliveries.rejected += rejected;
        self.suspect_failures = 0;
    }

    /// `is_invalid` if the receiver blames the items themselves. Only then are counts ever given up.
    pub fn refused(&mut self, is_invalid: bool) {
        let Some(Request { items, is_repeat }) = self.requests.pop_front() else { return };
        let kept = Vec::from_iter(items.iter().filter(|item| Q::outlives_refusal(item)).cloned());
        self.deliveries.rejected += (items.len() - kept.len()) as u64;
        self.deliveries.dropped += self.refused.add(kept) as u64;
        self.invalid += u32::from(is_invalid && is_repeat);
        let keeps_order = !is_invalid || self.invalid < MAX_INVALID_IN_ORDER;
        if self.refused.is_empty() || !(keeps_order || is_repeat) {
            return;
        }
        for later in self.requests.drain(..) {
            self.deliveries.dropped += self.refused.add(Arc::unwrap_or_clone(later.items)) as u64;
        }
        if keeps_order {
            self.is_blocked = true;
        } else if self.invalid.is_multiple_of(MAX_INVALID) {
            while !self.refused.is_empty() {
                self.deliveries.rejected += self.refused.take(usize::MAX).len() as u64;
            }
        } else {
            self.deliveries.rejected += self.refused.renew(&mut self.queue) as u64;
        }
    }

    /// Returns `false` if the request is too small to be halved, and so counts as refused.
    pub fn too_large(&mut self) -> bool {
        let is_halved = self.halve();
        self.limit = if is_halved { self.requests.front().map(|request| request.items.len()) } else { None };
        if !is_halved {
            self.refused(true);
        }
        is_halved
    }

    /// A connection that was cut may have looked like a limit on size, so that is learnt afresh.
    pub fn unavailable(&mut self, may_be_too_large: bool) {
        self.limit = None;
        self.suspect_failures = if may_be_too_large { self.suspect_failures + 1 } else { 0 };
        if self.suspect_failures >= MAX_SUSPECT_FAILURES || may_be_too_large && self.halves_at_once {
            self.halve();
        }
    }

    /// Whether the latest failure has had its request halved. If so, no later request is larger, until the next failure.
    pub fn keep_to_halved_size(&mut self, failed_items: usize) -> bool {
        let size = self.requests.front().map(|request| request.items.len());
        self.limit = size.filter(|size| *size < failed_items);
        self.halves_at_once |= self.limit.is_some();
        self.limit.is_some()
    }

    /// Splits the first request, unless it is small.
    fn halve(&mut self) -> bool {
        let Some(first) = self.requests.front_mut().filter(|first| first.items.len() > MIN_REQUEST) else {
            return false;
        };
        let (front, back) = first.items.split_at(first.items.len().div_ceil(2));
        let second = Request { items: Arc::new(back.to_vec()), is_repeat: first.is_repeat };
        first.items = Arc::new(front.to_vec());
        self.requests.insert(1, second);
        true
    }
}
