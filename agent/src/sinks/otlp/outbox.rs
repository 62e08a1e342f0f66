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
use crate::model::snapshot::DeliveryCounts;

/// A request of no more items than this that is too large counts as refused.
const MIN_REQUEST: usize = 32;
/// How many times counts may be refused again while newer ones wait behind them. Prometheus refuses points that come
/// out of order, so the newer ones are not sent at once.
const MAX_REFUSALS_IN_ORDER: u32 = 2;

/// What waits to be sent.
pub trait Queue: Debug + Default + Send + 'static {
    type Item: Clone + Debug + Send + Sync;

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

    /// Writes an outbox to the handover file, if this kind of item is kept there.
    fn save(_outbox: &Outbox<Self>, _edit: &mut Edit<'_>) {}
}

#[derive(Debug)]
pub struct Request<Item> {
    pub items: Arc<Vec<Item>>,
    /// Its items have been refused before.
    is_repeat: bool,
}

/// How the repeats of the present export and of those before it have fared.
#[derive(Debug, Default)]
struct Repeats {
    /// The exports in a row in which they were refused.
    refusals: u32,
    refused_this_time: bool,
    /// The receiver has taken newer items since, so the fault lies in these.
    are_at_fault: bool,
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
    repeats: Repeats,
}

impl<Q: Queue> Default for Outbox<Q> {
    fn default() -> Self {
        let (requests, refused, queue, deliveries, limit, repeats) = Default::default();
        Self { requests, refused, queue, deliveries, limit, repeats }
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

    /// Begins a round of requests. Refused counts are repeated only if there is a new export.
    pub fn begin(&mut self) {
        if !self.requests.is_empty() || self.queue.is_empty() {
            return;
        }
        let Repeats { refusals, refused_this_time, are_at_fault } = std::mem::take(&mut self.repeats);
        if refused_this_time && !self.refused.is_empty() {
            self.repeats = Repeats { refusals: refusals + 1, refused_this_time: false, are_at_fault };
        }
        while !self.refused.is_empty() {
            let items = Arc::new(self.refused.take(self.limit.unwrap_or(usize::MAX)));
            self.requests.push_back(Request { items, is_repeat: true });
        }
    }

    /// The items to send now. They stay until one of the next four functions says what became of them.
    pub fn next(&mut self, is_last_round: bool) -> Option<Arc<Vec<Q::Item>>> {
        let must_wait = self.repeats.refused_this_time && self.repeats.refusals < MAX_REFUSALS_IN_ORDER;
        if self.requests.is_empty() && (!must_wait || is_last_round) {
            let items = self.queue.take(self.limit.unwrap_or(usize::MAX));
            self.add_request(items);
        }
        self.requests.front().map(|request| Arc::clone(&request.items))
    }

    /// The receiver has taken all of the items but `rejected`, which must not be sent again.
    pub fn accepted(&mut self, rejected: u64) {
        let Some(request) = self.requests.pop_front() else { return };
        self.deliveries.accepted += request.items.len() as u64 - rejected;
        self.deliveries.rejected += rejected;
        self.repeats.are_at_fault |= !request.is_repeat && self.repeats.refused_this_time;
    }

    pub fn refused(&mut self) {
        let Some(Request { items, is_repeat }) = self.requests.pop_front() else { return };
        let is_hopeless = is_repeat && self.repeats.are_at_fault;
        let kept = Vec::from_iter(items.iter().filter(|item| !is_hopeless && Q::outlives_refusal(item)).cloned());
        self.deliveries.rejected += (items.len() - kept.len()) as u64;
        self.deliveries.dropped += self.refused.add(kept) as u64;
        self.repeats.refused_this_time |= is_repeat && !is_hopeless;
    }

    /// Halves the request. Returns `false` if it is too small for that, and then takes all requests as refused.
    pub fn too_large(&mut self) -> bool {
        let can_halve = self.requests.front().is_some_and(|request| request.items.len() > MIN_REQUEST);
        let Some(Request { items, is_repeat }) = can_halve.then(|| self.requests.pop_front()).flatten() else {
            (0..self.requests.len()).for_each(|_| self.refused());
            self.limit = None;
            return false;
        };
        let half = items.len().div_ceil(2);
        for part in items.chunks(half).rev() {
            self.requests.push_front(Request { items: Arc::new(part.to_vec()), is_repeat });
        }
        self.limit = Some(half);
        true
    }

    /// A connection that was cut may have looked like a limit on size, so that is learnt afresh.
    pub fn unavailable(&mut self) {
        self.limit = None;
    }
}
