//! Answers Prometheus's scrapes: joins the [`http`](super::http) server to the renderers.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::compat::{self, Compat};
use super::http::Server;
use super::{Context, Opened, Sink, SinkConfig, prometheus};
use crate::model::metric::{Group, Groups};
use crate::model::points;
use crate::model::snapshot::Detail;

pub(super) fn open(config: &mut SinkConfig) -> Opened {
    let Some(scrapes) = config.scrapes.take() else { return Ok(None) };
    Ok(Some(Box::new(scrapes)))
}

#[derive(Debug)]
pub struct Scrapes {
    server: Server,
    detail: Detail,
    groups: Groups,
    own: prometheus::Renderer,
    compat: compat::Renderer,
}

impl Scrapes {
    pub fn new(server: Server, detail: Detail, groups: Groups, compat: &[Compat]) -> Self {
        Self { server, detail, groups, own: prometheus::Renderer::default(), compat: compat::Renderer::new(compat) }
    }

    pub fn urls(&self) -> Vec<String> {
        self.server.urls().collect()
    }
}

impl Sink for Scrapes {
    fn step(&mut self, context: &mut Context<'_>) -> bool {
        let mut was_scraped = false;
        self.server.serve(|last_scrape, text| {
            was_scraped = true;
            let snapshot = context.snapshots.read(self.detail);
            self.compat.render(snapshot, text);
            if let Some(deliveries) = context.deliveries
                && self.groups.has(Group::Source)
            {
                // The renderer keeps these points, and writes them with the snapshot's.
                points::visit_deliveries(deliveries, &mut self.own);
            }
            self.own.render(snapshot, self.groups, last_scrape, text);
            snapshot.unix_nanos
        });
        was_scraped
    }

    fn deadline(&self) -> Option<Instant> {
        self.server.due()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.server.as_fd())
    }

    fn export_lag(&self) -> Option<Duration> {
        Some(self.server.lag())
    }
}
