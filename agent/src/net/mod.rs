//! What the network clients and the server share.

pub mod forward_connector;
pub mod grpc;
pub mod proxy;
pub mod tls;
pub mod tls_connector;
pub mod verifier;
pub mod write_errors;
