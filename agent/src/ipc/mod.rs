//! An aggregator's Unix socket, on which processes offer their regions and commands ask for snapshots.

mod acceptor;
pub mod client;
mod files;
pub(crate) mod protocol;
pub mod receipts;
pub mod server;
