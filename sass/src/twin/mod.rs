//! Makes twins.

mod assemble;
mod counting;
mod link;
mod partial;
mod scratch;
mod timing;
mod unprobed;

use crate::cubin::{Cubin, attribute};
use crate::decline::{Decline, Result};
use crate::isa::{Place, Word};
use crate::kernel::{InFlight, Kernel, Stack, Variables};

/// What a twin measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Instructions, sectors and branches. It probes every block, and is slower than the original.
    Counting,
    /// GPU time and achieved occupancy. It probes only entry and exit.
    Timing,
    /// As `Counting`, in a random share of a launch's blocks. The others run the original's code,
    /// but with the twin's registers, so it should fit as many blocks on an SM as the original.
    Partial,
}

/// A variable of the original's module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    /// The compiler made it and it never changes, so the twin's own copy will do.
    pub(crate) fixed: bool,
}

/// A twin that has not yet been pointed at the original's variables.
#[derive(Debug)]
pub struct Twin {
    cubin: Cubin,
    variables: Variables,
    /// Registers for each thread.
    pub registers: u32,
    /// Whether its probes keep their state on the stack, for want of registers.
    pub borrows: bool,
    /// How many parameters the original has. The twin's results come after them.
    pub parameters: usize,
    /// The offset of that last parameter, where all are passed in one buffer.
    pub results_offset: usize,
    /// What it means when [`crate::results::counts`] has none.
    pub why_spoiled: &'static str,
}

impl Twin {
    /// The `__constant__` variables to copy from the original's module before each launch.
    pub fn constants(&self) -> &[Variable] {
        &self.variables.constants
    }
}

/// An instruction of a kernel.
#[derive(Clone, Copy)]
struct Site {
    function: usize,
    index: usize,
}

/// The code that a kind of twin adds.
trait Probes {
    /// Runs first in each thread, when no register holds anything.
    fn entry(&self) -> Vec<Word>;
    fn before(&self, site: Site) -> Result<Vec<Word>>;
    /// Runs in all active lanes before an `EXIT` that at least one of them takes. Without
    /// [`crate::isa::Dialect::branches_if_any`], it also runs before one that none takes.
    fn at_exit(&self, site: Site) -> Result<Vec<Word>>;
}

/// What a twin's probes take from the kernel.
struct Needs {
    registers: u32,
    /// The places that they touch and the kernel may use too.
    borrowed: Vec<Place>,
    /// If they use room on the stack.
    stack: Option<Stack>,
}

pub(crate) fn build(kernel: &Kernel, kind: Kind, max_registers: u32) -> Result<Twin> {
    let in_flight = InFlight::of(kernel.functions.iter().flat_map(|function| &function.code));
    let (probes, needs): (Box<dyn Probes>, _) =
        match kind {
            Kind::Counting => counting::Counting::plan(kernel, &in_flight, max_registers)
                .map(|(it, needs)| (Box::new(it) as _, needs))?,
            Kind::Timing => {
                timing::Timing::plan(kernel, &in_flight, max_registers).map(|(it, needs)| (Box::new(it) as _, needs))?
            }
            Kind::Partial => partial::Partial::plan(kernel, &in_flight, max_registers)
                .map(|(it, needs)| (Box::new(it) as _, needs))?,
        };

    let mut cubin = kernel.cubin.clone();
    for index in 0..kernel.functions.len() {
        assemble::rewrite(kernel, index, &*probes, &in_flight, &needs, &mut cubin)?;
    }
    if kind == Kind::Partial {
        unprobed::append(kernel, partial::choose(kernel).len() - 1, &mut cubin)?;
    }
    kernel.parameters.add_to(&mut cubin)?;
    declare(kernel, &needs, &mut cubin)?;
    Ok(Twin {
        cubin,
        variables: kernel.variables.clone(),
        registers: needs.registers,
        borrows: needs.stack.is_some(),
        parameters: kernel.parameters.count,
        results_offset: kernel.parameters.added_at as usize,
        why_spoiled: if kernel.calls_driver {
            "it called printf or malloc, whose instructions are the driver's"
        } else {
            "one of its threads ran more than four billion instructions"
        },
    })
}

/// Tells the driver of the registers and the stack that the probes need.
fn declare(kernel: &Kernel, needs: &Needs, cubin: &mut Cubin) -> Result<()> {
    let entry = &kernel.functions[0];
    let room = needs.stack.map_or(0, |stack| stack.added_bytes());
    for it in cubin.attributes_mut(None).ok_or(Decline::Damaged("attributes"))? {
        match (it.code, it.words.as_mut_slice()) {
            (attribute::REGISTERS, [symbol, count]) if kernel.functions.iter().any(|it| it.symbol == *symbol) => {
                *count = needs.registers
            }
            (attribute::FRAME_SIZE | attribute::MIN_STACK_SIZE, [symbol, size]) if *symbol == entry.symbol => {
                *size = size.saturating_add(room);
            }
            _ => {}
        }
    }
    for function in &kernel.functions {
        let limits = cubin.attributes_mut(Some(function.section)).into_iter().flatten();
        for limit in limits.filter(|it| it.code == attribute::REGISTER_LIMIT) {
            limit.words = vec![limit.word(0).max(needs.registers)];
        }
        cubin.sections.entry(function.section).and_modify(|section| section.set_registers(needs.registers));
    }
    Ok(())
}
