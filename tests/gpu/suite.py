"""Tests warpmeter on a Hopper GPU, against Nsight Compute, torch.profiler and runs without it.

Needs nvcc 13.0, ncu with access to the counters, PyTorch, torchvision, Triton, JAX, CuPy, transformers and
numba-cuda.

Each program runs in these modes, which are the columns of the summary:
  plain        without warpmeter
  repeat       the same again, under torch.profiler if it is Python
  exact        warpmeter run --exact
  timing       warpmeter run --exact=timing
  sampled      warpmeter run
  stacked      torch.profiler on top of warpmeter run
  partial      --exact with partial twins, which probe every block and must count as counting twins do
  combined     --exact with combined twins, whose probed warps leave their probes at once
  busy_*       an exact mode, while three other processes load the GPU; partial twins then probe half the blocks
  ncu          under Nsight Compute

--out receives:
  summary.txt       the summary, with every failure in full; it is rewritten after each stage
  kernels.txt       each kernel's figures beside ncu's
  train-report.txt  warpmeter's report on examples/train.py
  demo.sample       a report on `train.py --fresh-text`, which can replace the one that `demo` carries
  top-screen.txt    top's last screen of a recording of `demo`
  ncu.json          ncu's totals, for --ncu-from
  times.json        the wall time of each stage and run
  logs.zip          PROGRAM.MODE.log (command and output), .json (warpmeter's report) and .csv (ncu's)
"""

import argparse
import fnmatch
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import accuracy
import bottlenecks
import catalogue
import commands
import comparison
import declined
import delivery
import extension
import faults
import flops
import hangs
import harm
import health
import host_agent
import launched_once
import outputs
import ranks
import reference
import short_job
import static_library
import windows
from runner import Runner
from stages import BUSY_MODES, Stages, finish
from verdicts import Verdicts

STAGES = ["repeat", "exact", "timing", "sampled", "stacked", "partial", "combined", "busy", "ncu", "otlp"]
# The checks that follow the programs' runs, one at a time. Those that matter most come first, in case the deadline
# cuts the suite short.
LAST_CHECKS = [harm, faults, launched_once, windows, host_agent, commands, extension]
OTHER_CHECKS = [health, short_job, ranks, hangs, static_library, delivery, flops, bottlenecks]
NAMES = [program.name for program in catalogue.PROGRAMS]
NAMES += [module.SUBJECT for module in OTHER_CHECKS + LAST_CHECKS]
# What --quick runs, and the stages that it skips.
QUICK = ["reference", "hazards", "features_cubin", "features_streams", "transformer", "graph", "one_kernel", "harm"]
SLOW_STAGES = ["repeat", "stacked", "busy", "ncu", "otlp"]
# The printed summary gives this many characters to its failures.
MAX_FAILURE_CHARACTERS = 4000


def absolute(path):
    return Path(path).absolute()


def expand(parser, patterns, known):
    chosen = set()
    for pattern in ",".join(patterns).replace(",", " ").split():
        chosen.update(fnmatch.filter(known, pattern) or parser.error(f"{pattern} is none of {', '.join(known)}"))
    return chosen


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--warpmeter", type=absolute, required=True, metavar="PATH", help="the binary under test")
    add("--victoria-metrics", type=absolute, metavar="PATH", help="the receiver for the OTLP checks")
    add("--extension", type=absolute, metavar="ZIP", help="what python-ext/dynatrace/build made, for its checks")
    add("--out", type=absolute, metavar="DIR", help="where results go (default: a new temporary folder)")
    add("--only", nargs="+", default=["*"], metavar="NAME", help="names or globs among: " + ", ".join(NAMES))
    add("--quick", action="store_true", help="a tier of under three minutes, for use between changes")
    add("--skip-stages", nargs="+", default=[], metavar="STAGE", help="among: " + ", ".join(STAGES))
    add("--ncu-from", type=absolute, metavar="DIR", help="an earlier --out, or stored/; ncu runs for what it lacks")
    add("--timeout", type=int, default=180, metavar="S", help="limit for Python or ncu, half for others (default: 180)")
    add("--deadline", type=int, default=1500, metavar="S", help="stop then, and judge what there is (default: 1500)")
    add("--train-seconds", type=int, default=8, metavar="S", help="how long examples/train.py trains (default: 8)")
    options = parser.parse_args()

    if options.quick:
        options.only, options.skip_stages = QUICK, options.skip_stages + SLOW_STAGES
    options.only, options.skip_stages = expand(parser, options.only, NAMES), expand(parser, options.skip_stages, STAGES)
    if not options.warpmeter.is_file():
        parser.error(f"{options.warpmeter} is not a file")
    if options.ncu_from and not (options.ncu_from / "ncu.json").is_file():
        parser.error(f"{options.ncu_from} has no ncu.json")
    options.out = options.out or Path(tempfile.mkdtemp(prefix="warpmeter-results-"))
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def check(verdicts: Verdicts, stages: Stages, module: ModuleType, *arguments: object) -> None:
    if module.SUBJECT in stages.options.only:
        with verdicts.guarded(module.SUBJECT):
            module.check(verdicts, stages, *arguments)


def run_programs(verdicts: Verdicts, stages: Stages) -> None:
    """Builds everything, and runs the programs in all modes, with the checks that can go on beside them."""
    only, busy = stages.options.only, stages.wanted(BUSY_MODES)
    tools = [catalogue.COMPETITOR] * bool(busy) + [catalogue.ONE_KERNEL] * bool(
        only & {short_job.SUBJECT, host_agent.SUBJECT}
    )
    tools += list(commands.EXAMPLES.values()) * (commands.SUBJECT in only)
    tools += [module.PROGRAM for module in (windows, faults, launched_once, bottlenecks) if module.SUBJECT in only]
    tools += harm.PROGRAMS * (harm.SUBJECT in only)
    tools += [static_library.PROGRAM] * (static_library.SUBJECT in only and not static_library.missing_archives())
    stages.build(stages.programs + tools)

    # It needs no build, and leaves the processors to nvcc.
    with stages.timed(health.SUBJECT):
        check(verdicts, stages, health)
    small = [stages.pool.submit(check, verdicts, stages, it) for it in (hangs, ranks, short_job, static_library)]
    with verdicts.guarded("runs together"):
        stages.run_together()
    finish(small)
    if busy:
        with verdicts.guarded("competitors"):
            verdicts.check("competitors", "ran throughout", stages.run_busy())
    with verdicts.guarded("runs alone"):
        stages.run_alone(first=lambda: check(verdicts, stages, delivery))


def run_last_checks(verdicts: Verdicts, stages: Stages, after_each: Callable[[], None]) -> None:
    for module in LAST_CHECKS:
        with stages.timed(module.SUBJECT):
            check(verdicts, stages, module)
        after_each()
    with stages.timed(f"{flops.SUBJECT} and {bottlenecks.SUBJECT}"):
        if bottlenecks.SUBJECT in stages.options.only:
            check(verdicts, stages, bottlenecks, lambda: check(verdicts, stages, flops))
        else:
            check(verdicts, stages, flops)


def judge(verdicts, stages):
    """Returns the table of all kernels, and the summary's figures."""
    by_program, full_table, figures = {}, "", []
    for program in stages.programs:
        with verdicts.guarded(program.name):
            outputs.check_digests(verdicts, stages, program)
            outputs.check_launches(verdicts, stages, program)
        with verdicts.guarded(program.name):
            by_program[program] = comparison.kernels(stages, program)
            if program.kind != "outputs":
                accuracy.check_program(verdicts, stages, program, by_program[program])
            if program.python:
                declined.check(verdicts, stages, program, by_program[program])
            if program.kind == "reference":
                reference.check(verdicts, stages)
    with verdicts.guarded("workloads"):
        figures.append("\n".join(accuracy.check_workloads(verdicts, stages, by_program)))
    with verdicts.guarded("tables"):
        figures.insert(0, accuracy.overview(stages, by_program))
        figures.append(declined.summary(stages, by_program))
        full_table = comparison.full_table(by_program)
    return full_table, figures


def summary(verdicts: Verdicts, stages: Stages, figures: list[str], max_characters: int | None = None) -> str:
    names = [program.name for program in stages.programs]
    checks = [verdicts.grid(names), verdicts.listing(except_for=names), verdicts.explanations(max_characters)]
    times = ", ".join(f"{stage} {seconds} s" for stage, seconds in stages.seconds.items())
    totals = verdicts.totals() if "all" in stages.seconds else f"unfinished: {verdicts.totals()}"
    return "\n\n".join(filter(None, [*figures, *checks, f"{times}; results in {stages.options.out}\n{totals}"]))


def main():
    options, verdicts = parse_options(), Verdicts()
    programs = [program for program in catalogue.PROGRAMS if program.name in options.only]
    with tempfile.TemporaryDirectory(prefix="warpmeter-suite-", ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        runner = Runner(work, options.out / "logs.zip", catalogue.environment(work), options.deadline)
        for interruption in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interruption, lambda *_: runner.expire())
        stages = Stages(options, runner, programs)
        run_programs(verdicts, stages)
        full_table, figures = judge(verdicts, stages)
        (options.out / "kernels.txt").write_text(full_table + "\n")

        def save() -> None:
            times = {"stages": stages.seconds, "runs": runner.times}
            (options.out / "times.json").write_text(json.dumps(times, indent=1))
            (options.out / "summary.txt").write_text(summary(verdicts, stages, figures) + "\n")

        save()
        run_last_checks(verdicts, stages, save)
    stages.seconds["all"] = round(time.monotonic() - runner.started, 1)
    save()
    print(full_table, "== Summary", summary(verdicts, stages, figures, MAX_FAILURE_CHARACTERS), sep="\n\n")
    return 1 if verdicts.count("FAIL") else 0


if __name__ == "__main__":
    sys.exit(main())
