//! Where a snapshot goes. [`json`] and [`text`] are reports; [`prometheus`] and [`otlp`] carry [`points`].

pub mod anomaly;
pub mod compat;
pub mod csv;
pub mod html;
pub mod http;
pub mod json;
pub mod otlp;
pub mod prometheus;
pub mod record;
mod rotation;
pub mod spool;
pub mod text;
