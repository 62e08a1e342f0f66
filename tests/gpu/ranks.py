"""Checks that the report tells apart the ranks of a torchrun job on one GPU. Run as a script, it is one such rank."""

import os
import sys

import report

SUBJECT = "ranks"
# How often each rank launches its busiest kernel.
LAUNCHES = (100, 250)


def work():
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    values = torch.zeros(1 << 16, device="cuda")
    for _ in range(LAUNCHES[rank]):
        values.add_(1)
    total = values.cpu()[:1]
    distributed.all_reduce(total)
    # One write, since the ranks share the file.
    sys.stdout.write(f"pid {rank} {os.getpid()}\ntotal {rank} {total.item():.0f}\n")
    distributed.destroy_process_group()


def torchrun(ranks):
    """The command for a job that uses only the loopback interface."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *launcher, "--nproc-per-node", str(ranks)]


def check(verdicts, stages):
    run = stages.under_warpmeter(SUBJECT, (), [*torchrun(len(LAUNCHES)), __file__], 90)

    problems = run.problems()
    if (totals := list(run.tagged("total").values())) != [str(sum(LAUNCHES))] * len(LAUNCHES):
        problems.append(f"the ranks' totals are {totals}")
    verdicts.check(SUBJECT, "give the right sum", problems)

    pids = run.tagged("pid")
    wanted = {(rank, pids.get(str(rank)), launches) for rank, launches in enumerate(LAUNCHES)}
    found = {
        (process["rank"], str(process["pid"]), max((kernel["launches"] for kernel in process["kernels"]), default=0))
        for process in report.processes(run)
    }
    problems = [] if found == wanted else [f"rank, PID and launches are {found or 'missing'}, not {wanted}"]
    # The job's table has a row for each rank, which starts with its number and its PID.
    rows = [line.split()[:2] for line in run.stderr.splitlines()]
    problems += [f"the text has no row for rank {rank}" for rank, pid, _ in wanted if [str(rank), pid] not in rows]
    verdicts.check(SUBJECT, "are told apart", problems)


if __name__ == "__main__":
    work()
