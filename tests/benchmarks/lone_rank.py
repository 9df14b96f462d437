"""Measures what the host spends on ranks that stand alone for large jobs, as in `rankmem plan`."""

import argparse
import resource
import tempfile
from pathlib import Path

from harness import TESTS, Workspace
from lone_ranks import peak_of, run_alone

PROGRAM = TESTS / "programs/sharded_llama.py"
JOBS = {  # the world's size, and the program's flags
    "8b": (64, "--size=8b"),
    "70b": (512, "--size=70b --tensor-parallel=8 --pipeline-parallel=4 --recompute"),
}


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(workspace, name):
    """Prints a row for each stage. The host's memory is that of the largest process so far."""
    world, flags = JOBS[name]
    ranks, total_seconds = [0], 0
    for rank in ranks:
        seconds = -cpu_seconds_of_children()
        report = run_alone(workspace, PROGRAM, *flags.split(), world=world, rank=rank)
        seconds += cpu_seconds_of_children()
        assert report["outcome"] == "settled", report
        if rank == 0:
            ranks.extend(report["ranks_to_plan"])
        total_seconds += seconds
        host_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        peak_bytes = peak_of(workspace, report["run"], rank, world)
        print(
            f"{name} | {rank} of {world} | {report['steps']} | {peak_bytes / 2**30:.2f} GiB | "
            f"{seconds:.1f} s | {total_seconds:.1f} s | {host_bytes / 2**30:.2f} GiB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=JOBS, action="append", help="by default, all")
    names = parser.parse_args().model or JOBS
    print("model | rank | steps | GPU's peak | CPU time | in all | host's memory")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            measure(Workspace(Path(folder)), name)


if __name__ == "__main__":
    main()
