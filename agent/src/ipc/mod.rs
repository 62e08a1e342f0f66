//! An aggregator's Unix socket, on which processes offer their regions and commands ask for snapshots.

mod acceptor;
pub mod client;
pub(crate) mod protocol;
pub mod server;
