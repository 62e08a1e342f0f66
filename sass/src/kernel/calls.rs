//! Which of a kernel's routines call which. A routine is the kernel itself or a function, in
//! whichever section.

use std::ops::Range;

use super::Kernel;
use crate::isa::Flow;

pub struct Routine {
    /// Its place in [`Kernel::functions`].
    pub function: usize,
    pub code: Range<usize>,
}

/// The routines, if none can be called again before it has returned.
pub fn without_recursion(kernel: &Kernel) -> Option<Vec<Routine>> {
    let routines = routines(kernel)?;
    let callees = routines.iter().map(|it| callees(kernel, &routines, it)).collect::<Option<Vec<_>>>()?;
    let mut callers = vec![0; routines.len()];
    callees.iter().flatten().for_each(|callee| callers[*callee] += 1);
    // Routines without callers are taken away one by one. Those of a cycle stay.
    let mut uncalled: Vec<_> = (0..routines.len()).filter(|it| callers[*it] == 0).collect();
    while let Some(routine) = uncalled.pop() {
        for callee in &callees[routine] {
            callers[*callee] -= 1;
            uncalled.extend((callers[*callee] == 0).then_some(*callee));
        }
    }
    callers.iter().all(|count| *count == 0).then_some(routines)
}

/// In the order of their code.
fn routines(kernel: &Kernel) -> Option<Vec<Routine>> {
    let mut routines = Vec::new();
    for (number, function) in kernel.functions.iter().enumerate() {
        let symbols = kernel.cubin.symbols.values().filter(|it| it.section == function.section && it.is_function());
        let mut starts = symbols.map(|it| function.index(it.value).ok()).collect::<Option<Vec<_>>>()?;
        starts.extend([0, function.code.len()]);
        starts.sort_unstable();
        starts.dedup();
        routines.extend(starts.windows(2).map(|ends| Routine { function: number, code: ends[0]..ends[1] }));
    }
    Some(routines)
}

/// `None` if it leads into another routine by anything but a call of that routine's start.
fn callees(kernel: &Kernel, routines: &[Routine], caller: &Routine) -> Option<Vec<usize>> {
    let function = &kernel.functions[caller.function];
    let starting = |place| routines.binary_search_by_key(&place, |it| (it.function, it.code.start)).ok();
    let (mut callees, mut through_pointer) = (Vec::new(), false);
    for at in caller.code.clone() {
        let instruction = &function.code[at];
        match (instruction.flow(), function.targets[at]) {
            (Some(Flow::Call), _) if instruction.is_indirect() => through_pointer = true,
            // Some compilers make a long branch of a call.
            (Some(Flow::Call), Some(target)) if target > caller.code.start && target < caller.code.end => {}
            (Some(Flow::Call), Some(target)) => callees.push(starting((caller.function, target))?),
            (Some(Flow::Branch), Some(target)) if !caller.code.contains(&target) => return None,
            _ => {}
        }
    }
    if through_pointer {
        let siblings = routines.iter().enumerate().filter(|(_, it)| it.function == caller.function);
        callees.extend(siblings.skip(1).map(|(number, _)| number));
    }
    for entry in kernel.cubin.relocations(function.section) {
        let at = function.index(entry.offset).ok()?;
        let symbol = kernel.cubin.symbols.get(&entry.symbol)?;
        if caller.code.contains(&at) && function.code[at].flow() == Some(Flow::CallAbsolute) && symbol.section != 0 {
            let callee = kernel.functions.iter().position(|it| it.section == symbol.section)?;
            callees.push(starting((callee, kernel.functions[callee].index(symbol.value).ok()?))?);
        }
    }
    Some(callees)
}
