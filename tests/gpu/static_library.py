"""Checks that no kernel of a statically linked cuBLAS is rewritten, while the program's own is."""

import re

import outputs
import report
from catalogue import SM_90, Program, toolkit

SUBJECT = "static_library"
ARCHIVES = ("cublas_static", "cublasLt_static", "culibos")
PROGRAM = Program("static_cublas", "tool", "programs/static_cublas.cu", (SM_90, *(f"-l{name}" for name in ARCHIVES)))
OWN = "own_kernel"


def missing_archives():
    return [name for name in ARCHIVES if not any(toolkit().glob(f"lib*/lib{name}.a"))]


def check(verdicts, stages):
    name = "cuBLAS is left alone"
    if missing := missing_archives():
        return verdicts.skip(SUBJECT, name, f"the toolkit has no lib{missing[0]}.a")
    if failed := stages.unbuilt(PROGRAM):
        return verdicts.check(SUBJECT, name, failed.problems())
    command = PROGRAM.command(stages.runner.work)
    plain = stages.runner.run(f"{SUBJECT}.plain", command, 90)
    exact = stages.under_warpmeter(f"{SUBJECT}.exact", ("--exact",), command, 90, {"WARPMETER_LOG": "1"})

    problems = plain.problems() + exact.problems()
    problems += [f"different output: {case}" for case in outputs.differences(plain, exact)]
    if (rewritten := set(re.findall(r"made a \w+ twin .*: (\S+)$", exact.stderr, re.MULTILINE))) != {OWN}:
        problems.append(f"twins were made of {sorted(rewritten)}")
    theirs = {symbol: kernel for symbol, kernel in report.kernels(exact).items() if symbol != OWN}
    problems += [f"{symbol} has origin {it['origin']}" for symbol, it in theirs.items() if it["origin"] != "nvidia"]
    verdicts.check(SUBJECT, name, problems if theirs else [*problems, "the report has no kernel of cuBLAS"])
