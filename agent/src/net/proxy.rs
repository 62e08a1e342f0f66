//! Which proxy a URL goes through, by the variables that curl reads.

use hyper_util::client::proxy::matcher::Matcher;
use ureq::ProxyProtocol;
use ureq::http::{HeaderValue, Uri};

#[derive(Clone, Debug)]
pub struct Proxy {
    pub server: ureq::Proxy,
    /// For `Proxy-Authorization`, if its URL has a user.
    pub authorization: Option<HeaderValue>,
}

/// `None` for a direct connection. The error is the name of a variable that holds no HTTP proxy's URL.
pub fn for_url(url: &Uri) -> Result<Option<Proxy>, &'static str> {
    let own =
        if url.scheme_str() == Some("https") { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let Some((name, proxy)) = first_set(own).or_else(|| first_set(["all_proxy", "ALL_PROXY"])) else { return Ok(None) };
    let exceptions = first_set(["no_proxy", "NO_PROXY"]).map(|(_, list)| list).unwrap_or_default();
    // The matcher knows only commas, and `.example.com` for `*.example.com`.
    let exceptions = exceptions.replace(char::is_whitespace, ",").replace("*.", ".");

    let matcher = Matcher::builder().all(&*proxy).no(exceptions).build_strict().map_err(|_| name)?;
    let Some(chosen) = matcher.intercept(url) else { return Ok(None) };
    let server = ureq::Proxy::new(&proxy).map_err(|_| name)?;
    if !matches!(server.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) {
        return Err(name);
    }
    Ok(Some(Proxy { server, authorization: chosen.basic_auth().cloned() }))
}

/// Its name and value. An empty one counts as unset.
fn first_set(names: [&'static str; 2]) -> Option<(&'static str, String)> {
    let read = |name| Some((name, std::env::var(name).ok()?.trim().to_owned()));
    names.into_iter().filter_map(read).find(|(_, value)| !value.is_empty())
}
