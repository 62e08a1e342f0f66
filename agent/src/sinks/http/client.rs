//! One connection: a request, an answer, and its end. Nothing here waits.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::ServerConnection;

use super::Scraper;
use super::request::{Answer, MAX_HEAD};

#[derive(Debug)]
pub struct Client {
    pub socket: TcpStream,
    pub tls: Option<Box<ServerConnection>>,
    pub peer: IpAddr,
    /// When it last made progress.
    pub active: Instant,
    pub request: Vec<u8>,
    pub reply: Option<Reply>,
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    sent: usize,
    /// For a scrape: who gets it, and its number.
    pub scrape: Option<(Scraper, u64)>,
}

impl Reply {
    /// `text` is a buffer to use again.
    pub fn new(mut text: String, answer: &Answer, body: &str, scrape: Option<(Scraper, u64)>) -> Self {
        let Answer { status, headers, only_head, .. } = *answer;
        text.clear();
        let _ =
            write!(text, "HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        text.push_str(if only_head { "" } else { body });
        Self { text, sent: 0, scrape: if only_head { None } else { scrape } }
    }
}

impl Client {
    /// Adds to the request. Like [`Self::send`], it fails with `WouldBlock` when it can get no further.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut bytes = [0; 2048];
        let room = bytes.len().min(MAX_HEAD - self.request.len());
        let count = match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(&mut bytes[..room])?,
            None => self.socket.read(&mut bytes[..room])?,
        };
        self.request.extend(&bytes[..count]);
        if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// As a scraper has whose time ran out. Sending to it may still succeed.
    pub fn has_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Succeeds once all of the reply is on its way.
    pub fn send(&mut self) -> io::Result<()> {
        let Some(reply) = &mut self.reply else { return Ok(()) };
        loop {
            while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
                tls.write_tls(&mut self.socket)?;
                self.active = Instant::now();
            }
            let rest = &reply.text.as_bytes()[reply.sent..];
            if rest.is_empty() {
                return Ok(());
            }
            reply.sent += match &mut self.tls {
                Some(tls) => {
                    let taken = tls.writer().write(rest)?;
                    if taken == rest.len() {
                        tls.send_close_notify();
                    }
                    taken
                }
                None => self.socket.write(rest)?,
            };
            self.active = Instant::now();
        }
    }
}
