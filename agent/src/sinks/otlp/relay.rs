//! The requests that `run`s have left without an answer. The agent repeats them byte for byte, so that a back end can
//! drop what it already has.
//!
//! They have a sender of their own, so that one which the receiver calls invalid holds up none of the agent's exports.

use std::collections::VecDeque;

use opentelemetry_proto::tonic::resource::v1::Resource;

use super::body::Body;
use super::outbox::{Outbox, Queue};
use crate::accounting::handover::{Edit, Handover, Section};
use crate::model::receipt::EncodedRequest;

/// Beyond either, the oldest are dropped.
const MAX_BYTES: usize = 16 << 20;
const MAX_REQUESTS: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Relay(VecDeque<EncodedRequest>);

impl Queue for Relay {
    type Item = EncodedRequest;
    const WAITS_FOR_NEW_ITEMS: bool = false;

    fn add(&mut self, requests: Vec<EncodedRequest>) -> usize {
        self.0.extend(requests);
        let mut bytes = 0;
        let has_room = |request: &&EncodedRequest| {
            bytes += request.stored_bytes();
            bytes <= MAX_BYTES
        };
        let kept = self.0.iter().rev().take(MAX_REQUESTS).take_while(has_room).count();
        self.0.drain(..self.0.len() - kept).len()
    }

    fn take(&mut self, _limit: usize) -> Vec<EncodedRequest> {
        Vec::from_iter(self.0.pop_front())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encode<'a>(requests: &'a [EncodedRequest], _: &Resource) -> Body<'a> {
        Vec::from_iter(requests.iter().flat_map(EncodedRequest::message)).into()
    }

    fn outlives_refusal(_: &EncodedRequest) -> bool {
        true
    }

    /// The first is the one that is invalid, and the others wait behind it.
    fn renew(&mut self, _newer: &mut Self) -> usize {
        usize::from(self.0.pop_front().is_some())
    }

    fn save(outbox: &Outbox<Self>, edit: &mut Edit<'_>) {
        let requests = outbox.requests.iter().flat_map(|request| request.items.iter());
        edit.set(Section::OtlpRelay, &Vec::from_iter(requests.chain(&outbox.refused.0).chain(&outbox.queue.0)));
    }
}

/// Takes what the last agent could not deliver.
pub fn restore(outbox: &mut Outbox<Relay>, handover: &Handover) {
    outbox.add(handover.read(Section::OtlpRelay).unwrap_or_default());
}
