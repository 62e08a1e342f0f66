//! What a request asks for, and whether it may have it.

use std::{fmt, str};

use anyhow::{Result, ensure};
use subtle::ConstantTimeEq;
use warpmeter_proto::text::fnv1a;

/// The most bytes in a request's line and headers.
pub const MAX_HEAD: usize = 16 << 10;
const MAX_HEADERS: usize = 96;
const MAX_TOKEN: usize = 8 << 10;

const PLAIN: &str = "Content-Type: text/plain; charset=utf-8\r\n";
const INDEX: &str = "<!doctype html><title>warpmeter</title><a href=\"/metrics\">Metrics</a>\n";

/// What a client must show as `Authorization: Bearer TOKEN`.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Space around it is no part of it, as in a header.
    pub fn new(text: &str) -> Result<Self> {
        let token = text.trim();
        ensure!(!token.is_empty(), "the token is empty");
        ensure!(token.len() <= MAX_TOKEN, "the token is longer than {MAX_TOKEN} bytes");
        ensure!(!token.contains(char::is_control), "the token has several lines, or a control character");
        Ok(Self(token.to_owned()))
    }

    fn is_in(&self, authorization: &[u8]) -> bool {
        let words = str::from_utf8(authorization).ok().and_then(|value| value.trim().split_once(' '));
        words.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: &'static str,
    /// Each with its line break.
    pub headers: &'static str,
    pub body: Body,
    /// The request was HEAD.
    pub only_head: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Fixed(&'static str),
    /// With what its headers say of the [`Scraper`](super::Scraper).
    Metrics {
        user_agent: u64,
        is_prometheus: bool,
    },
}

/// `None` while the request is incomplete.
pub fn answer(bytes: &[u8], token: Option<&Token>, is_healthy: bool) -> Option<Answer> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let only_head = request.method == Some("HEAD");
    let fixed = |status, headers, text| Some(Answer { status, headers, body: Body::Fixed(text), only_head });
    match parsed {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD => return None,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            return fixed("431 Request Header Fields Too Large", PLAIN, "Too large\n");
        }
        Err(_) => return fixed("400 Bad Request", PLAIN, "Bad request\n"),
    }
    let header = |name: &str| request.headers.iter().find(|h| h.name.eq_ignore_ascii_case(name)).map(|h| h.value);
    let is_allowed = token.is_none_or(|token| header("authorization").is_some_and(|value| token.is_in(value)));
    match request.path?.split('?').next()?.trim_end_matches('/') {
        _ if !only_head && request.method != Some("GET") => {
            fixed("405 Method Not Allowed", "Allow: GET, HEAD\r\n", "Method not allowed\n")
        }
        // Probes carry no token, and learn nothing.
        "/health" if is_healthy => fixed("200 OK", PLAIN, "ok\n"),
        "/health" => fixed("503 Service Unavailable", PLAIN, "Processes cannot reach the agent's socket\n"),
        _ if !is_allowed => fixed("401 Unauthorized", "WWW-Authenticate: Bearer\r\n", "Unauthorized\n"),
        "/metrics" => {
            let user_agent = fnv1a(header("user-agent").unwrap_or_default().iter().copied());
            let is_prometheus = header("x-prometheus-scrape-timeout-seconds").is_some();
            let headers = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n";
            Some(Answer { status: "200 OK", headers, body: Body::Metrics { user_agent, is_prometheus }, only_head })
        }
        // As nv-monitor answers any other path. Probes that were set up for it count on that.
        _ => fixed("200 OK", "Content-Type: text/html; charset=utf-8\r\n", INDEX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_request_gets_the_metrics_only_with_the_whole_token() {
        let sound = b"GET /metrics HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer secret\r\n\r\n";
        let (token, mut random) = (Token::new("secret\r\n").unwrap(), fastrand::Rng::with_seed(1));
        let gets_metrics =
            |bytes: &[u8]| answer(bytes, Some(&token), true).is_some_and(|a| matches!(a.body, Body::Metrics { .. }));
        assert!(gets_metrics(sound));
        assert!((0..sound.len()).all(|length| answer(&sound[..length], Some(&token), true).is_none()));
        for _ in 0..20_000 {
            let mut bytes = sound.to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes.splice(at..at + random.usize(..2), random.bool().then(|| random.u8(..)));
            }
            let has_token = String::from_utf8_lossy(&bytes).split_whitespace().any(|word| word == "secret");
            assert!(has_token || !gets_metrics(&bytes), "{}", bytes.escape_ascii());
        }
    }
}
