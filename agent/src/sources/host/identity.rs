//! What does not change while the host is up.

use super::cpu::MAX_CORES;
use crate::model::snapshot::{Machine, Text};
use crate::sources::files::Files;

const ARM: u32 = 0x41;
const NVIDIA: u32 = 0x4e;
/// The implementer and the part number in a core's MIDR register.
const DESIGNS: [(u32, u32, &str); 33] = [
    (ARM, 0xd03, "A53"),
    (ARM, 0xd05, "A55"),
    (ARM, 0xd07, "A57"),
    (ARM, 0xd08, "A72"),
    (ARM, 0xd09, "A73"),
    (ARM, 0xd0a, "A75"),
    (ARM, 0xd0b, "A76"),
    (ARM, 0xd0c, "N1"),
    (ARM, 0xd0d, "A77"),
    (ARM, 0xd40, "V1"),
    (ARM, 0xd41, "A78"),
    (ARM, 0xd42, "A78AE"),
    (ARM, 0xd43, "A65AE"),
    (ARM, 0xd44, "X1"),
    (ARM, 0xd46, "A510"),
    (ARM, 0xd47, "A710"),
    (ARM, 0xd48, "X2"),
    (ARM, 0xd49, "N2"),
    (ARM, 0xd4b, "A78C"),
    (ARM, 0xd4d, "A715"),
    (ARM, 0xd4e, "X3"),
    (ARM, 0xd4f, "V2"),
    (ARM, 0xd80, "A520"),
    (ARM, 0xd81, "A720"),
    (ARM, 0xd82, "X4"),
    (ARM, 0xd83, "V3AE"),
    (ARM, 0xd84, "V3"),
    (ARM, 0xd85, "X925"),
    (ARM, 0xd87, "A725"),
    (ARM, 0xd8e, "N3"),
    (NVIDIA, 0x000, "Denver"),
    (NVIDIA, 0x003, "Denver2"),
    (NVIDIA, 0x004, "Carmel"),
];

/// Names the machine, and returns each core's design by its number.
pub fn describe(proc: &mut Files, sys: &mut Files, machine: &mut Machine) -> Vec<Option<Text>> {
    // The file is large on a large host, and its buffer is not worth keeping.
    let cpuinfo = proc.clone().text("cpuinfo").unwrap_or_default().into_owned();
    let fields = || cpuinfo.lines().filter_map(|line| line.split_once(':')).map(|(k, v)| (k.trim(), v.trim()));
    let line = |files: &mut Files, name| {
        Some(files.text(name).ok()?.trim_end_matches('\0').to_owned()).filter(|text| !text.is_empty())
    };
    let model = line(sys, "firmware/devicetree/base/model")
        .or_else(|| Some(line(sys, "devices/virtual/dmi/id/product_name")?.replace('_', " ")))
        .or_else(|| Some(fields().find(|(key, _)| *key == "model name")?.1.to_owned()));
    machine.model = model.map(Text::from);
    machine.name = line(proc, "sys/kernel/hostname").map(Text::from);
    machine.kernel = line(proc, "sys/kernel/osrelease").map(Text::from);

    let hex = |text: &str| u32::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (mut kinds, mut core, mut implementer) = (Vec::new(), None, Some(ARM));
    for (key, value) in fields() {
        match (key, core) {
            ("processor", _) => core = value.parse::<usize>().ok().filter(|core| *core < MAX_CORES),
            ("CPU implementer", _) => implementer = hex(value),
            ("CPU part", Some(core)) => {
                let design = DESIGNS.iter().find(|(by, part, _)| (Some(*by), Some(*part)) == (implementer, hex(value)));
                kinds.resize(kinds.len().max(core + 1), None);
                kinds[core] = design.map(|(_, _, name)| Text::from(*name));
            }
            _ => {}
        }
    }
    kinds
}
