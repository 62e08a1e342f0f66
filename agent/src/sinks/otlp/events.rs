//! Health events as OTLP's log records.

use std::collections::VecDeque;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::body::Body;
use super::encode::{pair, scope, text};
use super::outbox::Queue;
use crate::format::names;
use crate::model::snapshot::{AlarmKind, Event, Level};

/// Those that wait for a receiver that is down, and fit in one request. Beyond it the oldest are dropped.
const MAX_EVENTS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Events(VecDeque<Event>);

impl Queue for Events {
    type Item = Event;

    fn add(&mut self, events: Vec<Event>) -> usize {
        self.0.extend(events);
        self.0.drain(..self.0.len().saturating_sub(MAX_EVENTS)).len()
    }

    fn take(&mut self, limit: usize) -> Vec<Event> {
        self.0.drain(..limit.min(self.0.len())).collect()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encode<'a>(events: &'a [Event], resource: &Resource) -> Body<'a> {
        let log_records = events.iter().map(record).collect();
        let scope_logs = vec![ScopeLogs { scope: Some(scope()), log_records, ..ScopeLogs::default() }];
        let all = ResourceLogs { resource: Some(resource.clone()), scope_logs, ..ResourceLogs::default() };
        ExportLogsServiceRequest { resource_logs: vec![all] }.encode_to_vec().into()
    }
}

fn record(Event { unix_nanos, alarm, cleared, message }: &Event) -> LogRecord {
    let (severity, word) = match (alarm.kind, alarm.level) {
        _ if *cleared => (SeverityNumber::Info, "INFO"),
        (AlarmKind::GpuLost | AlarmKind::GpuFailed | AlarmKind::Xid | AlarmKind::Prochot, _)
        | (_, Some(Level::Critical)) => (SeverityNumber::Error, "ERROR"),
        _ => (SeverityNumber::Warn, "WARN"),
    };
    let health = alarm.health.as_ref();
    let reasons = health.map(|health| Vec::from_iter(health.reasons.iter().map(|reason| reason.name())).join(","));
    let attributes = [
        Some(pair("warpmeter.alarm", text(alarm.kind.name()))),
        Some(pair("warpmeter.alarm.trigger", text(&alarm.to_string()))),
        Some(pair("warpmeter.alarm.state", text(if *cleared { "cleared" } else { "raised" }))),
        alarm.device.as_ref().map(|device| pair("hw.id", text(device))),
        health.and_then(|health| health.action).map(|action| pair("hw.gpu.fault.action", text(action.name()))),
        reasons.map(|reasons| pair("hw.gpu.fault.reasons", text(&reasons))),
    ];
    LogRecord {
        time_unix_nano: *unix_nanos,
        observed_time_unix_nano: *unix_nanos,
        severity_number: severity.into(),
        severity_text: word.to_owned(),
        body: Some(text(&names::printable(message))),
        attributes: attributes.into_iter().flatten().collect(),
        event_name: "warpmeter.health".to_owned(),
        ..LogRecord::default()
    }
}
