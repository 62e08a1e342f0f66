//! Every twin of the corpus decodes, keeps its original's instructions, and branches where it should.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use warpmeter_sass::{Kind, Twin};

use crate::listing::{self, Line, Section};
use crate::tools::{self, ADDRESS, CORPUS};

struct Case {
    name: String,
    kind: Kind,
    twin: Twin,
    original_registers: u32,
    /// For each section of the twin: the original's lines, and the twin's.
    sections: BTreeMap<String, (Vec<Line>, Vec<Line>)>,
}

/// The counting and timing twins of every kernel, with all the registers they want and with none to spare.
static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let of_cubin = |cubin: &[u8]| {
        let originals = listing::disassemble(cubin);
        let kernels = originals.iter().filter(|(_, section)| section.is_kernel);
        let variants = [Kind::Counting, Kind::Timing].into_iter().flat_map(|kind| [(kind, 255), (kind, 0)]);
        let cases = kernels
            .flat_map(|(symbol, _)| variants.clone().filter_map(|variant| case(cubin, &originals, symbol, variant)));
        cases.collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = CORPUS.iter().map(|(_, cubin)| scope.spawn(|| of_cubin(cubin))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
});

fn case(cubin: &[u8], originals: &BTreeMap<String, Section>, symbol: &str, (kind, most): (Kind, u32)) -> Option<Case> {
    let kernel = tools::extract(cubin, symbol).unwrap_or_else(|reason| panic!("{symbol}: {reason}"));
    let twin = match kernel.twin(kind, most) {
        Err(reason) if most == 0 && symbol == "recursion" => {
            assert!(reason.to_string().contains("its stack has no fixed size"), "{reason}");
            return None;
        }
        made => made.unwrap_or_else(|reason| panic!("{symbol}: {reason}")),
    };
    let sections = listing::disassemble(&twin.link(|_| Some(ADDRESS)).unwrap());
    assert_eq!(sections.iter().filter(|(_, it)| it.is_kernel).map(|(name, _)| name).collect::<Vec<_>>(), [symbol]);
    Some(Case {
        name: name(symbol, kind, most),
        kind,
        twin,
        original_registers: kernel.registers(),
        sections: sections
            .into_iter()
            .map(|(name, it)| (name.clone(), (originals[&name].lines.clone(), it.lines)))
            .collect(),
    })
}

/// The lines of a kernel's counting twin, if it has one.
pub fn counting_twin(symbol: &str, most: u32) -> Option<&'static [Line]> {
    let name = name(symbol, Kind::Counting, most);
    CASES.iter().find(|case| case.name == name).map(|case| &case.sections[symbol].1[..])
}

fn name(symbol: &str, kind: Kind, most: u32) -> String {
    format!("{symbol}, {kind:?}, at most {most} registers")
}

/// Calls `check` with each section's original lines, its twin's, and where each original is there.
fn for_each_section(mut check: impl FnMut(&Case, &[Line], &[Line], &[usize])) {
    for case in &*CASES {
        for (original, twin) in case.sections.values() {
            let mut next = landings(original, twin);
            let mut find = |line: &Line| {
                // Where a relocation was, the twin has an address.
                let same =
                    |it: &Line| it.text == line.text || line.text.ends_with(',') && it.text.starts_with(&line.text);
                let skipped = twin[next..].iter().position(same);
                next += 1 + skipped.unwrap_or_else(|| panic!("{}: `{}` is missing", case.name, line.text));
                next - 1
            };
            let places: Vec<_> = original.iter().map(&mut find).collect();
            check(case, original, twin, &places);
        }
    }
}

fn landings(original: &[Line], twin: &[Line]) -> usize {
    if twin[0].is("BRA") { original.len() } else { 0 }
}

/// Whether a branch to `target` runs the original instruction `index` next, after its probes.
fn lands_on(target: Option<usize>, index: usize, places: &[usize]) -> bool {
    let after = index.checked_sub(1).map_or(0, |before| places[before] + 1);
    target.is_some_and(|target| (after..=places.get(index).copied().unwrap_or(usize::MAX)).contains(&target))
}

#[test]
fn the_corpus_holds_each_kind_of_instruction_that_twins_handle() {
    let lines = || CASES.iter().flat_map(|case| case.sections.values()).flat_map(|(original, _)| original);
    let kinds =
        "LDG STG LD ST ATOMG REDG LDGSTS UBLKCP BRX CALL RET BSSY LEPC WARPSYNC ENDCOLLECTIVE USETMAXREG HGMMA TLD";
    for kind in kinds.split(' ') {
        assert!(lines().any(|line| line.is(kind)), "no kernel has {kind}");
    }
    for kind in [Kind::Counting, Kind::Timing] {
        for borrows in [false, true] {
            assert!(CASES.iter().any(|case| case.kind == kind && case.twin.borrows == borrows), "{kind:?}, {borrows}");
        }
    }
    assert!(CASES.iter().any(|case| case.sections.len() > 1), "no kernel calls a separately compiled function");
}

#[test]
fn every_original_instruction_is_kept_in_order() {
    for_each_section(|case, original, _, places| {
        assert!(places.len() == original.len() && places.is_sorted(), "{}", case.name);
    });
}

#[test]
fn branches_land_on_the_probes_of_their_targets() {
    let mut checked = 0;
    for_each_section(|case, original, twin, places| {
        for (line, place) in original.iter().zip(places) {
            let (Some(target), moved) = (line.target, twin[*place].target) else { continue };
            // A return, or a call through a register, names the base of its offsets.
            let indirect = line.is("RET") || line.is("CALL") && line.registers().next().is_some();
            let right = if indirect {
                moved == Some(0) && landings(original, twin) > 0
            } else {
                lands_on(moved, target, places)
            };
            assert!(right, "{}: `{}` goes to {moved:?}", case.name, line.text);
            checked += 1;
        }
    });
    assert!(checked > 500, "{checked}");
}

#[test]
fn old_offsets_still_lead_to_their_instructions() {
    for_each_section(|case, original, twin, places| {
        let count = landings(original, twin);
        assert!(count > 0 || !original.iter().any(|line| line.is("BRX")), "{} has no landings", case.name);
        for (index, landing) in twin[..count].iter().enumerate() {
            assert!(landing.text == "BRA" && lands_on(landing.target, index, places), "{}: {index}", case.name);
        }
    });
}

#[test]
fn the_probes_own_branches_skip_no_instruction_and_repeat_none() {
    for_each_section(|case, original, twin, places| {
        // The number of original instructions that come before a place.
        let progress = |place: usize| places.partition_point(|it| *it < place);
        let body = landings(original, twin)..*places.last().unwrap();
        for (place, line) in
            twin.iter().enumerate().filter(|(place, _)| body.contains(place) && !places.contains(place))
        {
            let Some(mut target) = line.target else { continue };
            if !body.contains(&target) {
                target = twin[target..].iter().find_map(|it| it.target.filter(|back| body.contains(back))).unwrap();
            }
            // The timing probe ends with an EXIT of its own, which can be taken for the original.
            let slack = usize::from(original[progress(place)].is("EXIT"));
            assert!((0..=slack).contains(&progress(target).wrapping_sub(progress(place))), "{}: {place}", case.name);
        }
    });
}

#[test]
fn a_counting_twin_probes_each_global_and_generic_access() {
    for_each_section(|case, original, twin, places| {
        let accesses = ["LDG", "STG", "LD", "ST", "ATOMG", "ATOM", "REDG", "LDGSTS"];
        for index in (1..original.len())
            .filter(|it| case.kind == Kind::Counting && accesses.iter().any(|kind| original[*it].is(kind)))
        {
            let (line, probe) = (&original[index], &twin[places[index - 1] + 1..places[index]]);
            assert!(probe.iter().any(|it| it.is("MATCH")), "{}: `{}`", case.name, line.text);
            let generic = ["LD", "ST", "ATOM"].iter().any(|kind| line.is(kind));
            assert_eq!(probe.iter().any(|it| it.is("QSPC")), generic, "{}: `{}`", case.name, line.text);
            let address = line.text.rsplit_once("[R").map(|(_, rest)| rest.split(['.', '+', ']']).next().unwrap());
            let key = probe.iter().find(|it| it.is("IMAD")).unwrap();
            assert_eq!(key.text.rsplit_once(" R").map(|(_, low)| low), address, "{}: `{}`", case.name, line.text);
        }
    });
}

#[test]
fn twins_stay_within_the_registers_that_they_declare() {
    for_each_section(|case, original, twin, _| {
        let highest = |lines: &[Line]| lines.iter().flat_map(Line::registers).max().unwrap();
        assert!(highest(original) < case.original_registers - 2, "{}: a reserved register is in use", case.name);
        assert!(highest(twin) < case.twin.registers - 2, "{}", case.name);
        let limit = if case.name.ends_with(" 0 registers") { case.original_registers.max(24) } else { 255 };
        assert!(case.twin.registers <= limit, "{}", case.name);
    });
}

#[test]
fn probes_with_registers_of_their_own_write_no_others() {
    for_each_section(|case, _, twin, places| {
        let own = case.kind == Kind::Counting && !case.twin.borrows;
        for (_, line) in twin.iter().enumerate().filter(|(place, _)| own && !places.contains(place)) {
            let destination = line.text.split_once(line.mnemonic()).unwrap().1.split(',').next().unwrap().trim();
            let written = destination.strip_prefix('R').and_then(|number| number.parse::<u32>().ok());
            assert!(written.is_none_or(|it| it >= case.original_registers - 2), "{}: `{}`", case.name, line.text);
        }
    });
}

#[test]
fn late_instructions_on_borrowed_registers_have_a_scoreboard() {
    let mut given = 0;
    for_each_section(|case, original, twin, places| {
        let shelves =
            twin.iter().enumerate().filter(|(place, line)| line.mnemonic() == "STL.128" && !places.contains(place));
        let quads: Vec<_> = shelves.map(|(_, line)| line.registers().last().unwrap() / 4).collect();
        for (line, place) in original.iter().zip(places) {
            let late = ["LDG", "STG", "LDS", "STS", "LDC", "LDGSTS", "REDG", "SHFL", "MUFU", "ST", "STL"]
                .iter()
                .any(|it| line.is(it));
            if late && line.registers().any(|register| quads.contains(&(register / 4))) {
                assert!(twin[*place].has_scoreboard(), "{}: `{}`", case.name, line.text);
                given += usize::from(!line.has_scoreboard());
            }
        }
    });
    assert!(given > 10, "{given}");
}

#[test]
fn a_twin_shares_the_originals_variables() {
    let twin = tools::extract(tools::cubin("reference"), "stateful").unwrap().twin(Kind::Counting, 255).unwrap();
    let mut asked = Vec::new();
    let linked = twin.link(|variable| {
        asked.push(variable.name.clone());
        Some(ADDRESS + asked.len() as u64 * 8)
    });
    let linked = linked.unwrap();
    asked.sort_unstable();
    assert_eq!(asked, ["launches", "total"]);
    assert_eq!(twin.constants().iter().map(|it| (&*it.name, it.size)).collect::<Vec<_>>(), [("increment", 4)]);

    let mut bank: Vec<_> = linked[tools::section(&linked, ".nv.constant4")]
        .as_chunks()
        .0
        .iter()
        .map(|it| u64::from_le_bytes(*it))
        .collect();
    bank.sort_unstable();
    assert_eq!(bank, [ADDRESS + 8, ADDRESS + 16]);
    assert!(!tools::inspect("cuobjdump", &["-elf"], &linked).contains(".nv.global"), "it has copies of its own");
}

#[test]
fn a_twin_declares_one_more_parameter() {
    let source = "struct Big { char bytes[4344]; };
        extern \"C\" __global__ void none() {}
        extern \"C\" __global__ void odd(int* out, char add) { *out += add; }
        extern \"C\" __global__ void full(Big big, char* out) { *out = big.bytes[threadIdx.x]; }";
    let cubin = tools::compile("-cubin -arch=sm_90", source);
    for (symbol, count, offset, form) in
        [("none", 0, 0, "INFO\n"), ("odd", 2, 16, "INFO\n"), ("full", 2, 4352, "INFO_V2\n")]
    {
        let twin = tools::extract(&cubin, symbol).unwrap().twin(Kind::Timing, 255).unwrap();
        assert_eq!((twin.parameters, twin.results_offset), (count, offset));
        let dump = tools::inspect("cuobjdump", &["-elf"], &twin.link(|_| None).unwrap());
        assert_eq!(dump.matches(&format!("EIATTR_KPARAM_{form}")).count(), count + 1, "{dump}");
        assert!(dump.contains(&format!("Ordinal : {count:#x}\tOffset  : {offset:#x}\tSize    : 0x10")), "{dump}");
    }
}

#[test]
fn only_kernels_that_poll_in_a_loop_may_wait() {
    let source = "extern \"C\" {
        __global__ void sums(float* p, int n) { for (int i = 0; i < n; i++) p[i] += p[n + i]; }
        __global__ void ticket(int* p) { p[1] = atomicAdd(p, 1); }
        __global__ void spins(volatile int* flag) { while (!*flag) {} }
        __global__ void locks(int* p) { while (atomicCAS(p, 0, 1)) {} }
        __global__ void fences(int* flag) { while (!*flag) __threadfence(); }
        __device__ __noinline__ int peek(volatile int* flag) { return *flag; }
        __global__ void asks(int* flag) { while (!peek(flag)) {} } }";
    let cubin = tools::compile("-cubin -arch=sm_90", source);
    for (symbol, waits) in
        [("sums", false), ("ticket", false), ("spins", true), ("locks", true), ("fences", true), ("asks", true)]
    {
        assert_eq!(tools::extract(&cubin, symbol).unwrap().may_wait(), waits, "{symbol}");
    }
}
