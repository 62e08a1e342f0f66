//! Blackwell without tensor memory: sm_120 and sm_121, as they differ from sm_103.

use super::sm100::{self, SLOW_FP64, SM100};
use super::{Arch, sm90};
use crate::isa::Class::{Fixed, Matrix, VarLatency};
use crate::isa::{Opcode, op, removed};

pub static SM120: Arch =
    Arch { capability: 120, opcodes: &[OPCODES, SLOW_FP64, sm100::OPCODES, sm90::OPCODES], ..SM100 };
pub static SM121: Arch = Arch { capability: 121, ..SM120 };

const OPCODES: &[Opcode] = &[
    op(0x002, "MOV", &[1, 2, 4, 14], Fixed),
    op(0x007, "SEL", &[1, 2, 3, 4, 14, 15], Fixed),
    removed(0x00f),
    removed(0x014),
    removed(0x015),
    op(0x035, "IADD", &[1, 4, 14], Fixed),
    removed(0x046),
    removed(0x047),
    op(0x049, "UVIADD", &[9, 12], Fixed),
    op(0x04a, "UVIMNMX", &[9, 12], Fixed),
    removed(0x04b),
    op(0x04d, "UIABS", &[9, 12], Fixed),
    op(0x04e, "UI2I", &[9, 12], Fixed),
    op(0x04f, "UI2IP", &[9, 12], Fixed),
    op(0x050, "UFMNMX", &[9, 12], Fixed),
    op(0x051, "UFSEL", &[9, 12], Fixed),
    op(0x052, "UFSET", &[9, 12], Fixed),
    op(0x053, "UFSETP", &[9, 12], Fixed),
    op(0x054, "UFADD", &[9, 10], Fixed),
    op(0x055, "UFFMA", &[9, 10, 12], Fixed),
    op(0x056, "UFMUL", &[9, 12], Fixed),
    op(0x059, "UF2IP", &[9, 10, 12], Fixed),
    op(0x05a, "UI2F", &[9, 12], Fixed),
    op(0x05b, "UF2F", &[9], Fixed),
    op(0x05c, "UF2I", &[9, 12], Fixed),
    op(0x05d, "UFRND", &[9, 12], Fixed),
    op(0x05e, "UI2FP", &[9], Fixed),
    removed(0x076),
    op(0x07a, "QMMA", &[1, 2], Matrix),
    op(0x07f, "OMMA", &[2], Matrix),
    op(0x082, "UMOV", &[4, 10, 14], Fixed),
    op(0x085, "UIMNMX", &[9, 12], Fixed),
    op(0x087, "USEL", &[9, 10, 12, 14], Fixed),
    op(0x0a6, "UIMAD", &[9, 12], Fixed),
    op(0x0ba, "UF2FP", &[9, 12], Fixed),
    op(0x0cb, "CS2UR", &[4], Fixed),
    removed(0x0cc),
    op(0x161, "TEX", &[1, 14], VarLatency),
    op(0x164, "TLD4", &[14, 15], VarLatency),
    op(0x167, "TLD", &[14, 15], VarLatency),
    op(0x16a, "TMML", &[1, 15], VarLatency),
    op(0x16d, "TXD", &[14, 15], VarLatency),
    op(0x170, "TXQ", &[1, 15], VarLatency),
    op(0x194, "SUATOM", &[1, 15], VarLatency),
    op(0x196, "SUATOM", &[1, 15], VarLatency),
    op(0x198, "SULD", &[4, 15], VarLatency),
    op(0x19a, "SULD", &[4, 15], VarLatency),
    op(0x19c, "SUST", &[4, 15], VarLatency),
    op(0x19e, "SUST", &[4, 15], VarLatency),
    op(0x1a0, "SURED", &[1, 15], VarLatency),
];
