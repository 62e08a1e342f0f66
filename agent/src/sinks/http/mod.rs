//! The server that Prometheus scrapes. It is an epoll loop that runs inside its caller's, and never waits for a client.
//!
//! Without TLS it allocates nothing once its buffers have grown.

mod address;
mod client;
mod request;

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustls::{ServerConfig, ServerConnection};
use serde::{Deserialize, Serialize};

pub use self::address::Address;
use self::client::{Client, Reply};
use self::request::Body;
pub use self::request::Token;
use crate::net::tls;

/// A further connection ends the one that has been silent longest, and a further scrape the slowest.
const MAX_CLIENTS: usize = 128;
const MAX_SCRAPES: usize = 8;
/// How long a client has for its request, and how long it may then take nothing of the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Buffers kept for later clients, of each kind.
const MAX_SPARE_BUFFERS: usize = 4;
/// The epoll token of every listener. A client's is the index of its slot.
const LISTENER: u64 = u64::MAX;

/// Who asks for the metrics, as far as a request tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scraper {
    pub address: IpAddr,
    /// A hash of `User-Agent`.
    pub user_agent: u64,
    /// It sends `X-Prometheus-Scrape-Timeout-Seconds`, as Prometheus, vmagent and the OpenTelemetry Collector do.
    pub is_prometheus: bool,
}

/// What the server serves.
pub trait Pages {
    fn is_healthy(&self) -> bool;

    /// Writes the metrics, and returns a number for this scrape.
    fn render(&mut self, scraper: Scraper, text: &mut String) -> u64;

    /// All of that scrape is on its way, to a scraper that was still waiting for it.
    fn served(&mut self, scraper: Scraper, scrape: u64);
}

#[derive(Debug)]
pub struct Server {
    listeners: Vec<TcpListener>,
    events: OwnedFd,
    token: Option<Token>,
    tls: Option<Arc<ServerConfig>>,
    clients: Vec<Option<Client>>,
    metrics: String,
    spare_requests: Vec<Vec<u8>>,
    spare_replies: Vec<String>,
    /// When to accept again. Listeners are edge-triggered, so connections that were left waiting give no new event.
    backlog: Option<Instant>,
}

impl Server {
    /// `identity` is the files of a certificate chain and of its key.
    pub fn bind(address: &Address, token: Option<Token>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        let tls = identity.map(|(chain, key)| tls_config(chain, key)).transpose()?;
        let (listeners, events) = (address.bind()?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        for listener in &listeners {
            epoll::add(&events, listener, EventData::new_u64(LISTENER), EventFlags::IN | EventFlags::ET)?;
        }
        Ok(Self {
            listeners,
            events,
            token,
            tls,
            clients: Vec::new(),
            metrics: String::new(),
            spare_requests: Vec::with_capacity(MAX_SPARE_BUFFERS),
            spare_replies: Vec::with_capacity(MAX_SPARE_BUFFERS),
            backlog: None,
        })
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        self.listeners.iter().flat_map(TcpListener::local_addr).map(move |at| format!("{scheme}://{at}/metrics"))
    }

    /// Readable when there is work.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// When there will be work in any case.
    pub fn due(&self) -> Option<Instant> {
        self.clients.iter().flatten().map(|client| client.active + CLIENT_TIMEOUT).chain(self.backlog).min()
    }

    /// Does what can be done now.
    pub fn serve(&mut self, pages: &mut impl Pages) {
        let mut buffer = [MaybeUninit::uninit(); MAX_SCRAPES];
        let ready = epoll::wait(&self.events, &mut buffer, Some(&Timespec::default()));
        for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
            match event.data.u64() {
                LISTENER => self.backlog = Some(Instant::now()),
                slot => self.advance(slot as usize, pages),
            }
        }
        if self.backlog.is_some_and(|at| at <= Instant::now()) {
            self.backlog = None;
            (0..self.listeners.len()).for_each(|listener| self.accept(listener));
        }
        for slot in 0..self.clients.len() {
            if self.clients[slot].as_ref().is_some_and(|client| client.active.elapsed() >= CLIENT_TIMEOUT) {
                self.end(slot);
            }
        }
    }

    /// Takes a few at a time, so that each has its turn before newer ones can push it out.
    fn accept(&mut self, listener: usize) {
        for _ in 0..MAX_SCRAPES / 2 {
            let (socket, peer) = match self.listeners[listener].accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // We may be out of descriptors.
                Err(_) => return self.backlog = Some(Instant::now() + Duration::from_millis(100)),
            };
            let _ = self.admit(socket, peer.ip());
        }
        self.backlog = Some(Instant::now());
    }

    fn admit(&mut self, socket: TcpStream, peer: IpAddr) -> Result<()> {
        let (slot, interest) = (self.free_slot(), EventFlags::IN | EventFlags::OUT | EventFlags::ET);
        let tls = self.tls.clone().map(ServerConnection::new).transpose()?.map(Box::new);
        socket.set_nonblocking(true)?;
        epoll::add(&self.events, &socket, EventData::new_u64(slot as u64), interest)?;
        let request = self.spare_requests.pop().unwrap_or_default();
        self.clients[slot] = Some(Client { socket, tls, peer, active: Instant::now(), request, reply: None });
        Ok(())
    }

    fn free_slot(&mut self) -> usize {
        if self.clients.len() < MAX_CLIENTS && self.clients.iter().all(Option::is_some) {
            self.clients.push(None);
        }
        let worth = |slot: &usize| self.clients[*slot].as_ref().map(|client| (client.reply.is_some(), client.active));
        let slot = (0..self.clients.len()).min_by_key(worth).unwrap_or_default();
        self.end(slot);
        slot
    }

    fn advance(&mut self, slot: usize, pages: &mut impl Pages) {
        let Some(mut client) = self.clients[slot].take() else { return };
        let outcome = self.converse(&mut client, pages);
        if let (Ok(()), Some(Reply { scrape: Some((scraper, scrape)), .. })) = (&outcome, &client.reply) {
            pages.served(*scraper, *scrape);
        }
        self.clients[slot] = Some(client);
        if !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.end(slot);
        }
    }

    fn converse(&mut self, client: &mut Client, pages: &mut impl Pages) -> io::Result<()> {
        while client.reply.is_none() {
            client.receive()?;
            let Some(answer) = request::answer(&client.request, self.token.as_ref(), pages.is_healthy()) else {
                continue;
            };
            let (body, scrape) = match answer.body {
                Body::Fixed(text) => (text, None),
                Body::Metrics { user_agent, is_prometheus } => {
                    self.limit_scrapes();
                    self.metrics.clear();
                    let scraper = Scraper { address: client.peer, user_agent, is_prometheus };
                    let scrape = pages.render(scraper, &mut self.metrics);
                    (&*self.metrics, (!client.has_hung_up()).then_some((scraper, scrape)))
                }
            };
            client.reply = Some(Reply::new(self.spare_replies.pop().unwrap_or_default(), &answer, body, scrape));
            client.active = Instant::now();
        }
        client.send()
    }

    /// Each scrape on its way holds a copy of the metrics.
    fn limit_scrapes(&mut self) {
        let is_scraping = |client: &&Client| client.reply.as_ref().is_some_and(|reply| reply.scrape.is_some());
        let scrapes = self.clients.iter().enumerate();
        let scrapes = scrapes.filter_map(|(slot, client)| Some((client.as_ref().filter(is_scraping)?.active, slot)));
        if let Some((_, slowest)) = scrapes.clone().min()
            && scrapes.count() >= MAX_SCRAPES
        {
            self.end(slowest);
        }
    }

    fn end(&mut self, slot: usize) {
        let Some(Client { socket, mut request, reply, .. }) = self.clients[slot].take() else { return };
        // Closing is not enough while a forked child still has the socket.
        let _ = epoll::delete(&self.events, socket);
        request.clear();
        if self.spare_requests.len() < MAX_SPARE_BUFFERS {
            self.spare_requests.push(request);
        }
        if let Some(reply) = reply
            && self.spare_replies.len() < MAX_SPARE_BUFFERS
        {
            self.spare_replies.push(reply.text);
        }
    }
}

fn tls_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(tls::certificates(chain)?, tls::key(key)?);
    config.map(Arc::new).with_context(|| format!("cannot serve with {} and {}", chain.display(), key.display()))
}
