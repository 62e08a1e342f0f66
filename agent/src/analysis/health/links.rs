//! Whether a GPU's PCIe link and NVLinks are what its hardware should give.
//!
//! A link that is below the card's maximum is often so by design: a slot has fewer lanes, a bridge is not fitted, a
//! virtual machine has part of a board. So each rule says what it compares with.
//!
//! PCIe is judged under load, since a link shrinks while its GPU idles. Its width is compared with the lesser of the
//! card's and the slot's. Its generation is a fault only at 1 or 2, and only under heavy load.
//!
//! NVLinks are down if fewer are up than any of these, where a link that sleeps counts as up:
//!
//! - the most that this GPU has had up;
//! - for an SXM module, the most that another of its model has up;
//! - for an SXM module with some up, its ports, except on the A800, H800, V100 and P100, which leave ports unconnected.

use super::faults::Fault;
use super::load::{self, Load};
use crate::model::snapshot::{Device, FAULTY_PCIE_GENERATION};

/// What is remembered of one GPU's links.
#[derive(Debug, Default)]
pub struct LinkEvaluator {
    /// The most that have been up.
    most_nvlinks: u32,
    /// Found under load, and kept through idleness until the link is seen whole. A drained GPU is not repaired.
    width: Option<Fault>,
    generation: Option<Fault>,
}

impl LinkEvaluator {
    /// `devices` are all of the host's.
    pub fn add_faults(&mut self, gpu: &Device, devices: &[Device], load: Load, faults: &mut Vec<Fault>) {
        if !gpu.has_unused_pcie() {
            self.evaluate_pcie(gpu, load);
            faults.extend(self.width.into_iter().chain(self.generation));
        }
        faults.extend(self.evaluate_nvlinks(gpu, devices));
    }

    fn evaluate_pcie(&mut self, gpu: &Device, load: Load) {
        let link = &gpu.reliability;
        // The link follows the power state, and utilisation trails it.
        let load = if load::saves_power(gpu) { Load::Idle } else { load };
        if let (Some(now), Some(max)) = (whole(link.pcie_lanes), whole(link.max_pcie_lanes)) {
            if now >= max {
                self.width = None;
            } else if matches!(load, Load::Working | Load::Heavy) || load == Load::Unknown && gpu.mig_mode {
                self.width = Some(Fault::PcieWidth { now, max });
            }
        }
        if let (Some(now), Some(max)) = (whole(link.pcie_generation), whole(link.max_pcie_generation)) {
            if now >= max || now > FAULTY_PCIE_GENERATION {
                self.generation = None;
            } else if load == Load::Heavy && max > FAULTY_PCIE_GENERATION {
                self.generation = Some(Fault::PcieGeneration { now, max });
            }
        }
    }

    fn evaluate_nvlinks(&mut self, gpu: &Device, devices: &[Device]) -> Option<Fault> {
        // MIG mode turns NVLink off.
        if gpu.mig_mode {
            self.most_nvlinks = 0;
            return None;
        }
        let up = whole(gpu.reliability.nvlinks)?;
        self.most_nvlinks = self.most_nvlinks.max(up);
        // A virtual machine that has some of a board's GPUs lacks the links to the others, unless they end in a switch.
        let is_wired_whole = |gpu: &Device| gpu.reliability.nvswitch == Some(true) || !gpu.virtualized;
        let mut expected = self.most_nvlinks;
        if up > 0 && is_wired_whole(gpu) && gpu.uses_all_nvlink_ports() {
            expected = expected.max(whole(gpu.reliability.nvlink_ports).unwrap_or(0));
        }
        // The modules of one board have equally many. One with all its links up shows that the whole board is here.
        if gpu.is_module() {
            let has_all = |peer: &Device| peer.reliability.nvlinks == peer.reliability.nvlink_ports;
            let peers = devices.iter().filter(|peer| peer.name == gpu.name && (is_wired_whole(peer) || has_all(peer)));
            expected = peers.filter_map(|peer| whole(peer.reliability.nvlinks)).fold(expected, u32::max);
        }
        (up < expected).then_some(Fault::NvlinksDown { up, expected })
    }
}

fn whole(count: Option<f64>) -> Option<u32> {
    count.map(|count| count as u32)
}
