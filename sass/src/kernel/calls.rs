//! A kernel's call graph, to rule out recursion.
//!
//! A *routine* is the kernel itself or a device function, whether that has a section of its own or
//! lies in its caller's. Kahn's topological sort finds any cycle.

use std::ops::Range;

use super::Kernel;
use crate::isa::Flow;

pub struct Routine {
    /// The index of its section in [`Kernel::functions`].
    pub function: usize,
    pub code: Range<usize>,
}

/// All routines, or `None` if the call graph may have a cycle.
pub fn without_recursion(kernel: &Kernel) -> Option<Vec<Routine>> {
    let routines = routines(kernel)?;
    let callees = routines.iter().map(|it| callees(kernel, &routines, it)).collect::<Option<Vec<_>>>()?;
    let mut callers = vec![0; routines.len()];
    for callee in callees.iter().flatten() {
        callers[*callee] += 1;
    }
    // Remove routines without callers one by one. Those in a cycle keep a caller.
    let mut uncalled: Vec<_> = (0..routines.len()).filter(|it| callers[*it] == 0).collect();
    while let Some(routine) = uncalled.pop() {
        for callee in &callees[routine] {
            callers[*callee] -= 1;
            if callers[*callee] == 0 {
                uncalled.push(*callee);
            }
        }
    }
    if callers.iter().all(|count| *count == 0) { Some(routines) } else { None }
}

/// All routines, sorted by section and by start.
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

/// The indices of the routines that `caller` may call. `None` if it enters another routine other
/// than by a call of its first instruction.
fn callees(kernel: &Kernel, routines: &[Routine], caller: &Routine) -> Option<Vec<usize>> {
    let function = &kernel.functions[caller.function];
    let routine_at = |start| routines.binary_search_by_key(&start, |it| (it.function, it.code.start)).ok();
    let (mut callees, mut through_pointer) = (Vec::new(), false);
    for at in caller.code.clone() {
        let instruction = &function.code[at];
        match (instruction.flow(), function.targets[at]) {
            (Some(Flow::Call), _) if instruction.is_indirect() => through_pointer = true,
            // Some compilers use a call as a long branch within the routine.
            (Some(Flow::Call), Some(target)) if target > caller.code.start && target < caller.code.end => {}
            (Some(Flow::Call), Some(target)) => callees.push(routine_at((caller.function, target))?),
            (Some(Flow::Branch), Some(target)) if !caller.code.contains(&target) => return None,
            _ => {}
        }
    }
    // A pointer may name any routine of this section but the first.
    if through_pointer {
        let siblings = routines.iter().enumerate().filter(|(_, it)| it.function == caller.function);
        callees.extend(siblings.skip(1).map(|(number, _)| number));
    }
    for entry in kernel.cubin.relocations(function.section) {
        let at = function.index(entry.offset).ok()?;
        let symbol = kernel.cubin.symbols.get(&entry.symbol)?;
        if caller.code.contains(&at) && function.code[at].flow() == Some(Flow::CallAbsolute) && symbol.section != 0 {
            let callee = kernel.functions.iter().position(|it| it.section == symbol.section)?;
            callees.push(routine_at((callee, kernel.functions[callee].index(symbol.value).ok()?))?);
        }
    }
    Some(callees)
}
