"""Checks FLOPs under --exact: open kernels' against ncu, and library calls' against their formulas."""

from collections import Counter, defaultdict

import ncu
import report
from catalogue import Program
from verdicts import shorten

SUBJECT = "flops"
PROGRAM = Program(SUBJECT, "tool", "workloads/flop_cases.py")
OPEN_TOLERANCE, ATTENTION_TOLERANCE = 0.01, 0.15
ATTENTIONS = "attention_bf16", "attention_backward_bf16", "attention_fp16", "attention_backward_fp16"


def differences(name, ours, theirs, tolerance):
    far = [kind for kind in theirs if abs(ours[kind] - theirs[kind]) > tolerance * theirs[kind]]
    return [f"{shorten(name, 50)}: {ours[kind]:.6g} {kind}, not {theirs[kind]:.6g}" for kind in far]


def check(verdicts, stages):
    """It needs the GPU's counters to itself."""
    runner, command = stages.runner, PROGRAM.command(stages.runner.work)
    log = f"{SUBJECT}.ncu.csv"
    under_ncu = ncu.flops_command(runner.work / log) + command
    profiling = stages.pool.submit(runner.run, f"{SUBJECT}.ncu", under_ncu, 180, None, log)
    run = stages.under_warpmeter(f"{SUBJECT}.exact", ("--exact",), command, 120)
    profiled = profiling.result()
    verdicts.check(SUBJECT, "runs", run.problems())
    # By symbol for open kernels, and by the kind and type of the operation for the others.
    ours, symbols = defaultdict(Counter), defaultdict(set)
    kernels = [kernel for process in report.processes(run) for kernel in process["kernels"] if kernel["launches"]]
    for kernel in kernels:
        key = "_".join(kernel["operation"].split()[:2]) if kernel["operation"] else kernel["symbol"]
        ours[key].update({kind: flops for kind, flops in (kernel["flops"] or {}).items() if flops})
        symbols[key].add(kernel["symbol"])
    verdicts.check(SUBJECT, "are known for every kernel", [it["name"] for it in kernels if it["flops"] is None])
    formulas = {key: int(count) for key, count in run.tagged("formula").items()}
    totals = {key: ours[key].total() for key in formulas}
    verdicts.check(SUBJECT, "of calls equal the formulas", differences("calls", totals, formulas, 0))

    truth = ncu.flops(profiled.product)
    if not truth:
        return verdicts.skip(SUBJECT, "against ncu", f"ncu gave no counts: {ncu.errors(profiled.product)[:1]}")
    own = {it["symbol"] for it in kernels if it["flops_source"] == "twin"}
    found = [problem for it in own for problem in differences(it, ours[it], truth[it], OPEN_TOLERANCE)]
    verdicts.check(SUBJECT, "of open kernels are within 1% of ncu", found if own else ["there are none"])

    masked, wrong_unit = [], []
    for key in [*formulas, *ATTENTIONS]:
        theirs = sum((Counter(truth[symbol]) for symbol in symbols[key]), Counter())
        if not theirs or not ours[key] or theirs.most_common(1)[0][0] != ours[key].most_common(1)[0][0]:
            wrong_unit.append(f"{key}: {dict(ours[key])}, ncu {dict(theirs)}")
        elif key not in formulas:
            masked += differences(key, ours[key], dict(theirs.most_common(1)), ATTENTION_TOLERANCE)
    verdicts.check(SUBJECT, "of calls have ncu's type", wrong_unit)
    return verdicts.check(SUBJECT, "of attention are within 15% of ncu", masked)
