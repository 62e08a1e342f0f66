//! An HTTP proxy on loopback that fails as it is told to.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// What happens to one request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is not passed on, and gets this status.
    Status(u16),
    /// It is passed on, and its client gets no answer.
    Timeout,
    None,
}

#[derive(Debug, Default)]
pub struct ProxyState {
    /// Where requests go.
    pub target: u16,
    /// It hangs up on every client.
    pub is_down: bool,
    /// Larger bodies get 413.
    pub max_body: Option<usize>,
    /// For the next requests, in turn.
    pub faults: VecDeque<Fault>,
    /// Requests that were passed on and answered.
    pub answered: usize,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<ProxyState>>,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(ProxyState { target, ..ProxyState::default() }));
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || pass_on(client, &state));
            }
        });
        proxy
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut ProxyState) -> T) -> T {
        change(&mut self.state.lock().unwrap())
    }
}

fn pass_on(mut client: TcpStream, state: &Mutex<ProxyState>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    // A request that finds no server uses up no fault.
    let target = state.lock().unwrap().target;
    let (mut server, mut answer) = (TcpStream::connect(("127.0.0.1", target))?, Vec::new());
    let fault = match &mut *state.lock().unwrap() {
        ProxyState { is_down: true, .. } => return Ok(()),
        ProxyState { max_body: Some(limit), .. } if body.len() > *limit => Fault::Status(413),
        ProxyState { faults, .. } => faults.pop_front().unwrap_or(Fault::None),
    };
    if let Fault::Status(status) = fault {
        return write!(client, "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    }
    server.write_all(&[head.replacen("\r\n", "\r\nconnection: close\r\n", 1).as_bytes(), &body].concat())?;
    server.read_to_end(&mut answer)?;
    if matches!(fault, Fault::Timeout) {
        return reader.read(&mut [0]).map(drop);
    }
    client.write_all(&answer)?;
    state.lock().unwrap().answered += usize::from(!answer.is_empty());
    Ok(())
}
