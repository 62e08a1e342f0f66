//! Where the server listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

const BACKLOG: i32 = 1024;
const EXAMPLES: &str = "127.0.0.1:9400, [::1]:9400, or :9400 for every address";

/// `HOST:PORT`, `:PORT` for every address, or a host alone whose port is given apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: Option<u16>,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => (host, Some(port)),
            _ => (text, None),
        };
        let port =
            port.map(|port| port.parse().with_context(|| format!("it should be like {EXAMPLES}"))).transpose()?;
        // A bare port would leave it to us where to listen.
        let is_host = !host.contains('/') && (!host.bytes().all(|byte| byte.is_ascii_digit()) || text.starts_with(':'));
        ensure!(is_host, "it should be like {EXAMPLES}");
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
    }
}

impl Address {
    /// A port on every IPv4 address, or on the host of `narrowed`.
    pub fn with_port(port: u16, narrowed: Option<Self>) -> Result<Self> {
        let Self { host, port: other } =
            narrowed.unwrap_or(Self { host: Ipv4Addr::UNSPECIFIED.to_string(), port: None });
        ensure!(other.is_none_or(|other| other == port), "-p and --listen name different ports");
        Ok(Self { host, port: Some(port) })
    }

    fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let port = self.port.with_context(|| format!("{} needs a port, as in {EXAMPLES}", self.host))?;
        if self.host.is_empty() {
            return Ok(vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()]);
        }
        let found = (&*self.host, port).to_socket_addrs().with_context(|| format!("cannot find {}", self.host))?;
        let mut all: Vec<_> = found.collect();
        all.sort();
        all.dedup();
        Ok(all)
    }

    pub(super) fn bind(&self) -> Result<Vec<TcpListener>> {
        let mut listeners = Vec::new();
        for address in self.resolve()? {
            match listen(address) {
                // IPv4 comes first, and is enough on a host without IPv6.
                Err(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if address.is_ipv6() && !listeners.is_empty() => {}
                bound => listeners.push(bound.with_context(|| format!("cannot listen on {address}"))?),
            }
        }
        Ok(listeners)
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound_addresses(text: &str, port: Option<u16>) -> Result<String> {
        let address = if text.is_empty() { None } else { Some(text.parse()?) };
        let address =
            port.map_or_else(|| address.clone().context("none"), |port| Address::with_port(port, address.clone()))?;
        Ok(Vec::from_iter(address.resolve()?.iter().map(ToString::to_string)).join(" "))
    }

    #[test]
    fn every_address_is_taken_only_when_asked_for() {
        let cases = [
            (" 127.0.0.1:80", None, "127.0.0.1:80"),
            ("[::1]:80", None, "[::1]:80"),
            (":80", None, "0.0.0.0:80 [::]:80"),
            ("", Some(80), "0.0.0.0:80"),
            ("127.0.0.1", Some(80), "127.0.0.1:80"),
            ("127.0.0.1:80", Some(80), "127.0.0.1:80"),
            ("::1", Some(80), "[::1]:80"),
            ("[::1]", Some(80), "[::1]:80"),
        ];
        for (text, port, wanted) in cases {
            assert_eq!(bound_addresses(text, port).unwrap(), wanted);
        }
        for bad in ["80", " ", ":", "127.0.0.1", "127.0.0.1:99999", "http://127.0.0.1:80", "::1"] {
            assert!(bound_addresses(bad, None).is_err(), "{bad}");
        }
        assert!(bound_addresses("127.0.0.1:81", Some(80)).is_err() && bound_addresses("0", Some(80)).is_err());
    }
}
