//! What nvdisasm says of a cubin.

use std::collections::{BTreeMap, HashMap};

use crate::tools;

#[derive(Clone, Debug)]
pub struct Line {
    /// The instruction, without its label, its relocations and its reuse flags.
    pub text: String,
    /// The instruction that its label names, if that is in the same section.
    pub target: Option<usize>,
    /// The halves of the word.
    pub low: u64,
    pub high: u64,
}

impl Line {
    /// The opcode with its modifiers.
    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').find(|word| !word.starts_with('@')).unwrap()
    }

    pub fn is(&self, opcode: &str) -> bool {
        self.mnemonic().split('.').next() == Some(opcode)
    }

    /// The numbers of the ordinary registers that it names.
    pub fn registers(&self) -> impl Iterator<Item = u32> {
        self.text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.strip_prefix('R')?.parse().ok())
    }

    pub fn has_scoreboard(&self) -> bool {
        self.high >> 46 & 0x3F != 0x3F
    }

    /// The scoreboards for its writes and its reads. 7 is none.
    pub fn scoreboards(&self) -> [u8; 2] {
        [46, 49].map(|at| (self.high >> at & 7) as u8)
    }

    pub fn waits(&self) -> u8 {
        (self.high >> 52 & 0x3F) as u8
    }

    pub fn stall(&self) -> u64 {
        self.high >> 41 & 0xF
    }

    /// The bytes from the next instruction to the base of a jump, if they are few.
    pub fn branch_distance(&self) -> i64 {
        (self.low as i64 >> 34 << 8 | (self.low >> 16 & 0xFF) as i64) * 4
    }
}

#[derive(Debug, Default)]
pub struct Section {
    pub lines: Vec<Line>,
    pub is_kernel: bool,
}

fn tidy(instruction: &str) -> String {
    let mut words: Vec<_> = instruction.split("(*\"").next().unwrap().split_whitespace().collect();
    let named = words.iter().position(|word| word.starts_with("`(") || word.starts_with("32@"));
    // An indirect jump shows its distance from the start of the section as a number.
    let is_jump = words.iter().any(|word| word.starts_with("BRX"));
    words.truncate(named.unwrap_or(words.len() - usize::from(is_jump)));
    words.join(" ").replace(".reuse", "")
}

/// The code sections, by the name of their function.
pub fn disassemble(cubin: &[u8]) -> BTreeMap<String, Section> {
    let text = tools::inspect("nvdisasm", &["-c", "-hex"], cubin);
    let sections = text.split(".section\t.text.").skip(1);
    sections.map(|section| (section.split(',').next().unwrap().to_owned(), parse(section))).collect()
}

fn parse(text: &str) -> Section {
    let (mut lines, mut labels, mut named) = (Vec::<Line>::new(), HashMap::new(), Vec::new());
    for row in text.lines().map(str::trim) {
        if let Some(high) = row.strip_prefix("/* 0x") {
            lines.last_mut().unwrap().high = u64::from_str_radix(&high[..16], 16).unwrap();
        } else if let Some((_, rest)) = row.strip_prefix("/*").and_then(|row| row.split_once("*/")) {
            let instruction = rest.split(';').next().unwrap();
            assert!(!instruction.contains("INVALID") && !instruction.contains("???"), "{instruction}");
            named.push(instruction.split_once("`(").map(|(_, label)| label.split(')').next().unwrap()));
            let low = u64::from_str_radix(&rest.rsplit_once("/* 0x").unwrap().1[..16], 16).unwrap();
            lines.push(Line { text: tidy(instruction), target: None, low, high: 0 });
        } else if let Some(label) = row.strip_suffix(':') {
            labels.insert(label, lines.len());
        }
    }
    for (line, label) in lines.iter_mut().zip(named) {
        line.target = label.and_then(|label| labels.get(label)).copied();
    }
    Section { lines, is_kernel: text.contains("STO_CUDA_ENTRY") }
}
