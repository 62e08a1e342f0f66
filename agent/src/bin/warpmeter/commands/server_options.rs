//! The flags of the server that Prometheus scrapes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use warpmeter::os::small_file;
use warpmeter::sinks::http::{Address, Server, Token};

use super::config_file::ConfigFile;

#[derive(Debug, Args)]
pub struct ServerOptions {
    /// Serve Prometheus at this address, such as 127.0.0.1:9400, or :9400 for every address
    #[arg(long, env = "WARPMETER_LISTEN", value_name = "ADDR")]
    pub listen: Option<Address>,
    /// The bearer token that a scrape must show. Other users can see a flag [env: WARPMETER_TOKEN]
    #[arg(short, long, conflicts_with = "token_file", allow_hyphen_values = true)]
    token: Option<String>,
    /// A file that holds that token [env: WARPMETER_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve over TLS, with this certificate chain in PEM
    #[arg(long, env = "WARPMETER_TLS_CERTIFICATE", value_name = "FILE")]
    tls_certificate: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, env = "WARPMETER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl ServerOptions {
    pub fn bind(&self, address: &Address, file: &ConfigFile) -> Result<Server> {
        let chain = self.tls_certificate.as_deref().or(file.tls_certificate.as_deref());
        let identity = match (chain, self.tls_key.as_deref().or(file.tls_key.as_deref())) {
            (Some(_), None) | (None, Some(_)) => bail!("TLS needs both --tls-certificate and --tls-key"),
            (chain, key) => chain.zip(key),
        };
        Server::bind(address, self.token(file).transpose()?, identity)
    }

    /// An empty one is an error, so that a secret which failed to arrive does not open the port to all.
    fn token(&self, file: &ConfigFile) -> Option<Result<Token>> {
        let in_file = |path: &Path| Token::new(&small_file::read(path)?).with_context(|| path.display().to_string());
        let in_variable =
            |name: &'static str| Some(Token::new(&std::env::var_os(name)?.to_string_lossy()).context(name));
        (self.token.as_deref().map(Token::new))
            .or_else(|| self.token_file.as_deref().map(in_file))
            .or_else(|| in_variable("WARPMETER_TOKEN"))
            .or_else(|| Some(in_file(std::env::var_os("WARPMETER_TOKEN_FILE")?.as_ref())))
            .or_else(|| in_variable("NV_MONITOR_TOKEN"))
            .or_else(|| file.token_file.as_deref().map(in_file))
    }
}
