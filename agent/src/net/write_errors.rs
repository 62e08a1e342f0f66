//! Tells a connection that was cut while a request was written from one that was reset afterwards.
//!
//! Either can give `ConnectionReset`, and ureq does not say which call failed. So a write's becomes `BrokenPipe`.

use std::io::{self, ErrorKind};

use ureq::Error;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};

/// The last of a chain of connectors.
#[derive(Debug)]
pub struct MarkWriteErrors;

impl<In: Transport> Connector<In> for MarkWriteErrors {
    type Out = MarkingTransport<In>;

    fn connect(&self, _: &ConnectionDetails<'_>, chained: Option<In>) -> Result<Option<Self::Out>, Error> {
        Ok(chained.map(MarkingTransport))
    }
}

#[derive(Debug)]
pub struct MarkingTransport<In>(In);

impl<In: Transport> Transport for MarkingTransport<In> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.0.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        match self.0.transmit_output(amount, timeout) {
            Err(Error::Io(error)) if error.kind() == ErrorKind::ConnectionReset => {
                Err(Error::Io(io::Error::new(ErrorKind::BrokenPipe, error)))
            }
            other => other,
        }
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.0.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }

    fn is_tls(&self) -> bool {
        self.0.is_tls()
    }
}
