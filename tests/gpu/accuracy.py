"""Judges how many kernels are counted, and how close they come to ncu."""

import ncu
import outputs
import report
from catalogue import MAY_BE_DECLINED, MAY_BE_DECLINED_IF_LINKED
from comparison import Kernel
from verdicts import table

MIN_COUNTED_SHARE, MIN_OCCUPANCY_SHARE = 0.95, 0.95


def own(kernels):
    return [kernel for kernel in kernels if not kernel.nvidia]


def problems(judge, kernels):
    return [problem for kernel in kernels if (problem := judge(kernel))]


def origin_problem(kernel):
    if kernel.nvidia and any(kernel.exact.get(field) is not None for field in report.COUNTS):
        return f"{kernel.label} is NVIDIA's but has counts"
    if kernel.nvidia and kernel.timing.get("occupancy") is not None:
        return f"{kernel.label} is NVIDIA's but ran a timing twin"
    if kernel.named_like_nvidia and not kernel.nvidia:
        return f"{kernel.label} is named like NVIDIA's but has origin {kernel.ours.get('origin')}"
    return None


def missing(stages, programs, modes):
    """Why the results of `modes` cannot be judged for all these programs, or None."""
    for mode in modes:
        for program in programs:
            run = stages.runs.get((program.name, mode))
            if not (program.name in stages.truth if mode == "ncu" else report.kernels(run)):
                return stages.skipped(mode) or f"a program has no results from its {mode} run"
    return None


def check_program(verdicts, stages, program, kernels):
    run = stages.runs.get((program.name, "ncu"))
    if program.name in stages.truth:
        verdicts.check(program.name, "ncu", [])
    elif run:
        verdicts.check(program.name, "ncu", ncu.errors(run.product) + run.problems() or ["it listed no kernels"])
    else:
        verdicts.skip(program.name, "ncu", stages.skipped("ncu"))

    if reason := missing(stages, [program], ["exact", "ncu"]):
        verdicts.skip(program.name, "vs_ncu", reason)
    else:
        found = problems(Kernel.launch_problem, own(kernels))
        # The workloads' counts are judged together, and the reference kernels' more strictly.
        if program.kind == "features":
            comparable = [kernel for kernel in kernels if kernel.comparable]
            found += problems(Kernel.instruction_problem, comparable) + problems(Kernel.coalescence_problem, comparable)
        verdicts.check(program.name, "vs_ncu", found)

    if program.kind == "features":
        if reason := missing(stages, [program], ["exact"]):
            verdicts.skip(program.name, "counted", reason)
        else:
            symbols = MAY_BE_DECLINED | (MAY_BE_DECLINED_IF_LINKED if "-rdc=true" in program.flags else set())
            allowed = [k for k in kernels if k.symbol in symbols and k.exact.get("not_counted")]
            declined = [f"{k.symbol}: {k.reason}" for k in kernels if not k.counted and k not in allowed]
            verdicts.check(program.name, "counted", declined)


def check_workloads(verdicts, stages, by_program):
    """The figures over all workloads together. Returns them as lines of text."""
    programs = [program for program in by_program if program.kind == "workload"]
    everything = [kernel for program in programs for kernel in by_program[program]]
    kernels, lines = own(everything), []

    def judge(name, modes, total, misses, share=1.0):
        met = total > 0 and total - len(misses) >= share * total
        reason = missing(stages, programs, modes) if programs else "--only names no workload"
        # Incomplete results can prove a failure, but not a pass.
        if reason and (met or not total):
            verdicts.skip("workloads", name, reason)
        else:
            verdicts.check("workloads", name, [] if met else misses or ["no kernel to judge"])
        if total:
            lines.append(f"{name}: {total - len(misses)} of {total} ({1 - len(misses) / total:.1%}, needs {share:.0%})")

    def with_results(mode):
        names = {program.name for program in programs if not missing(stages, [program], [mode])}
        return [kernel for kernel in kernels if kernel.program in names]

    # A kernel that several workloads launch counts once, and only if it was counted in all of them.
    seen = with_results("exact")
    declined = {kernel.symbol: kernel for kernel in seen if not kernel.counted}.values()
    misses = [f"{kernel.label}: {kernel.reason}" for kernel in declined]
    judge("kernels counted", ["exact"], len({kernel.symbol for kernel in seen}), misses, MIN_COUNTED_SHARE)

    comparable = [kernel for kernel in with_results("ncu") if kernel.comparable]
    judge("instructions within 1%", ["exact", "ncu"], len(comparable), problems(Kernel.instruction_problem, comparable))
    misses = problems(Kernel.coalescence_problem, comparable)
    judge("coalescence within 2 points", ["exact", "ncu"], len(comparable), misses)
    long = [kernel for kernel in with_results("timing") if kernel.long]
    misses = problems(Kernel.occupancy_problem, long)
    judge("occupancy within 5 points", ["timing", "ncu"], len(long), misses, MIN_OCCUPANCY_SHARE)
    reported = [kernel for kernel in everything if kernel.ours]
    judge("NVIDIA's kernels left alone", ["exact"], len(reported), problems(origin_problem, reported))
    return lines


def agreeing(judge, kernels):
    return f"{len(kernels) - len(problems(judge, kernels))}/{len(kernels)}" if kernels else None


def overview(stages, by_program):
    rows = []
    for program, everything in by_program.items():
        kernels = own(everything)
        comparable = [kernel for kernel in kernels if kernel.comparable and kernel.ncu]
        rows.append(
            [
                program.name,
                report.launches(stages.runs.get((program.name, "exact"))) or None,
                outputs.expected_launches(stages, program) or None,
                len(everything) - len(kernels),
                f"{sum(kernel.counted for kernel in kernels)}/{len(kernels)}",
                sum(kernel.spins for kernel in kernels),
                agreeing(Kernel.instruction_problem, comparable),
                agreeing(Kernel.coalescence_problem, comparable),
                agreeing(Kernel.occupancy_problem, [kernel for kernel in kernels if kernel.long and kernel.timing]),
            ]
        )
    return table(
        ["program", "launches", "expected", "nvidia", "counted", "spin", "instructions", "coalescence", "occupancy"],
        rows,
    )
