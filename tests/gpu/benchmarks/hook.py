"""What the library adds to a launch that it does not sample."""

from catalogue import SM_90, Program

from .bench import Bench, Figures, Row
from .results import Figure

NAME = "hook"
PROGRAM = Program("hook_cost", "tool", "benchmarks/hook_cost.cu", (SM_90,))
SECONDS = 2


def label(threads: int, stream: str) -> str:
    return f"{threads} x {stream} stream, ns more"


AS_IN_PYTORCH = label(1, "default")


def measure(bench: Bench) -> Figures:
    command = bench.build(PROGRAM)
    yield None
    cases = [(threads, stream, []) for threads in (1, 8) for stream in ("default", "created")]
    for threads, stream, control in [*cases, (1, "default", ["paused"]), (8, "default", ["paused"])]:
        arguments = [str(threads), stream, str(SECONDS * min(1, 2 * bench.scale)), *control]
        run = bench.run(".".join(arguments), command + arguments, bench.agent.variables | {"WARPMETER_BUDGET": "0"})
        nanos = run.tagged("nanoseconds")
        added, low, high = map(float, nanos["added"].split())
        name, limit = (f"  a bare pause, {label(threads, stream)}", None) if control else (label(threads, stream), 50)
        yield Figure(name, added, (low, high), most=limit, note=f"to {nanos['plain']} ns")


ROWS = [Row(NAME, measure, 40)]
