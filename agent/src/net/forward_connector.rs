//! Sends ureq's plain HTTP requests to a forward proxy, with an absolute-form target (RFC 9112, section 3.2.2).
//!
//! ureq by itself asks for a tunnel, which proxies usually allow only to port 443.

use std::io::Write;
use std::sync::Arc;

use ureq::Error;
use ureq::http::Uri;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport, TransportAdapter,
};

/// Each of its connections carries one request, so the agent must keep no idle ones.
#[derive(Debug)]
pub struct ForwardConnector {
    pub proxy: Uri,
    /// The scheme, host and port of every request.
    pub origin: String,
}

impl Connector for ForwardConnector {
    type Out = ForwardTransport;

    fn connect(&self, details: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<Self::Out>, Error> {
        let direct = ureq::Agent::config_builder()
            .proxy(None)
            .tls_config(details.config.tls_config().clone())
            .output_buffer_size(details.config.output_buffer_size())
            .build();
        let to_proxy = ConnectionDetails {
            uri: &self.proxy,
            addrs: details.resolver.resolve(&self.proxy, &direct, details.timeout)?,
            config: &direct,
            current_time: Arc::clone(&details.current_time),
            run_connector: Arc::clone(&details.run_connector),
            register_shutdown: Arc::clone(&details.register_shutdown),
            ..*details
        };
        let transport = DefaultConnector::new().connect(&to_proxy, None)?.ok_or(Error::ConnectionFailed)?;
        let stream = TransportAdapter::new(transport, Arc::clone(&details.current_time));
        Ok(Some(ForwardTransport { stream, origin: Some(self.origin.clone()) }))
    }
}

pub struct ForwardTransport {
    stream: TransportAdapter,
    /// Taken when the request line is sent.
    origin: Option<String>,
}

impl Transport for ForwardTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.stream.get_mut().buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let Some(origin) = self.origin.take() else { return self.stream.get_mut().transmit_output(amount, timeout) };
        let mut head = self.buffers().output()[..amount].to_vec();
        let path_start = head.iter().position(|byte| *byte == b'/').unwrap_or(0);
        head.splice(path_start..path_start, origin.bytes());
        self.stream.set_timeout(timeout);
        Ok(self.stream.write_all(&head)?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.get_mut().await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.stream.get_mut().is_open()
    }
}

impl std::fmt::Debug for ForwardTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ForwardTransport").finish_non_exhaustive()
    }
}
