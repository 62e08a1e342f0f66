"""Judges how much of a program's GPU time is in kernels that have counts, and lists the kernels that have none.

NVIDIA's libraries are left out of both. The times come from the timing run.
"""

import accuracy
import report
from comparison import percent
from verdicts import table

MIN_SHARE = 0.99


def seconds(kernels):
    return sum(kernel.timing.get("gpu_time_seconds") or 0 for kernel in kernels)


def share(part, whole):
    return seconds(part) / seconds(whole) if seconds(whole) else None


def check(verdicts, stages, program, everything):
    if reason := accuracy.missing(stages, [program], ["exact", "timing"]):
        verdicts.skip(program.name, "time_counted", reason)
        return
    kernels = accuracy.own(everything)
    counted = share([kernel for kernel in kernels if kernel.counted], kernels) or 0
    problems = [] if counted >= MIN_SHARE else [f"{percent(counted)}% of the time, not {MIN_SHARE:.0%}"]
    problems += [f"{k.label} has neither counts nor a time" for k in kernels if not k.counted and not seconds([k])]
    verdicts.check(program.name, "time_counted", problems)
    reported = [kernel for kernel in everything if kernel.ours]
    verdicts.check(program.name, "origins", accuracy.problems(accuracy.origin_problem, reported))


def summary(stages, by_program):
    shares, declined = [], []
    for program, everything in by_program.items():
        kernels = accuracy.own(everything)
        declined += [
            [kernel.label, percent(share([kernel], kernels)), kernel.reason]
            for kernel in kernels
            if kernel.exact and not kernel.counted
        ]
        if program.python:
            sampled = report.kernels(stages.runs.get((program.name, "sampled")))
            in_time = [k for k in kernels if sampled.get(k.symbol, {}).get("warp_instructions") is not None]
            counted = [kernel for kernel in kernels if kernel.counted]
            ratios = share(kernels, everything), share(counted, kernels), share(in_time, kernels) if sampled else None
            shares.append([program.name, *map(percent, ratios)])
    return "\n\n".join(
        [
            table(["program", "time outside NVIDIA's %", "of that, counted %", "without --exact %"], shares),
            table(["not counted", "time %", "reason"], declined) if declined else "No kernel was declined.",
        ]
    )
