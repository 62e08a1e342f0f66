//! InfiniBand and RoCE ports. Each counter costs a call to the adapter's firmware.

use std::time::Instant;

use super::network::traffic;
use crate::model::in_place::{find_or_add, keep};
use crate::model::snapshot::RdmaPort;
use crate::sources::files::Files;
use crate::sources::health::SourceHealth;

const MAX_PORTS: usize = 64;
/// The data counters count words of this size.
const WORD_BYTES: u64 = 4;
const ERRORS: [&str; 6] = [
    "symbol_error",
    "port_rcv_errors",
    "port_rcv_constraint_errors",
    "port_xmit_constraint_errors",
    "link_error_recovery",
    "link_downed",
];

#[derive(Debug, Default)]
pub struct Rdma {
    pub ports: Vec<RdmaPort>,
    read: Option<Instant>,
}

impl Rdma {
    /// Ports and their errors are looked for only in a `rescan`.
    pub fn read(&mut self, sys: &mut Files, rescan: bool, health: &mut SourceHealth) {
        if rescan {
            self.rescan(sys);
        }
        let now = Instant::now();
        let elapsed = now - self.read.replace(now).unwrap_or(now);
        self.ports.retain_mut(|port| {
            let (device, number) = (&port.device, port.port);
            let Ok(state) = sys.text(format_args!("class/infiniband/{device}/ports/{number}/state")) else {
                return false;
            };
            keep(&mut port.state, state.rsplit(": ").next());
            if rescan {
                let rate = sys.text(format_args!("class/infiniband/{device}/ports/{number}/rate")).ok();
                keep(&mut port.rate, rate.as_deref());
            }
            let mut counter = |name: &str| {
                let read = sys.number::<u64>(format_args!("class/infiniband/{device}/ports/{number}/counters/{name}"));
                health.optional(format_args!("{device}: {name}"), read)
            };
            let words = counter("port_rcv_data").zip(counter("port_xmit_data"));
            let bytes = words.map(|(received, sent)| [received, sent].map(|words| words.saturating_mul(WORD_BYTES)));
            port.traffic = bytes.map(|bytes| traffic(bytes, port.traffic, elapsed));
            (port.receive_packets, port.transmit_packets) = (counter("port_rcv_packets"), counter("port_xmit_packets"));
            if rescan {
                port.errors = ERRORS.into_iter().filter_map(counter).reduce(u64::saturating_add);
            }
            true
        });
    }

    fn rescan(&mut self, sys: &mut Files) {
        let _ = sys.list("class/infiniband", |sys, device| {
            let _ = sys.list(format_args!("class/infiniband/{device}/ports"), |_, port| {
                if let Ok(port) = port.parse()
                    && self.ports.len() < MAX_PORTS
                {
                    let new = || RdmaPort { device: device.into(), port, ..RdmaPort::default() };
                    find_or_add(&mut self.ports, |known| *known.device == *device && known.port == port, new);
                }
            });
        });
        self.ports
            .sort_unstable_by(|a, b| (a.device.len(), &a.device, a.port).cmp(&(b.device.len(), &b.device, b.port)));
    }
}
