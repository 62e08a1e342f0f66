//! What the network clients and the server share.

pub mod grpc;
pub mod tls;
