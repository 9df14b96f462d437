"""Runs scripts as ranks that are forked from a process which has imported torch already.

They are as real as torchrun's, and start in a tenth of the time. Each calls `rankmem.start()`.
"""

import atexit
import multiprocessing
import os
import runpy
import sys

from harness import TESTS, reserve_address


def _be_a_rank(environment, folder, arguments, run, rank, ranks):
    import torch

    import rankmem

    os.chdir(folder)
    os.environ.update(environment, RANK=str(rank), WORLD_SIZE=str(ranks))
    sys.argv[:] = arguments
    sys.path[:0] = [os.path.dirname(arguments[0]), str(TESTS / "programs")]
    torch.set_num_threads(1)
    rankmem.start(run=run)
    runpy.run_path(arguments[0], run_name="__main__")
    atexit._run_exitfuncs()  # which a forked process would skip


def record(workspace, *arguments, run="test", ranks=1):
    """Runs `arguments`, a script and its own, and returns when the run is stored."""
    host, port = reserve_address().split(":")
    environment = workspace.environment | {
        "RANKMEM_AGGREGATOR": workspace.aggregator.address,
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
    }
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.fsdp"])
    shared = (environment, workspace.folder, [str(word) for word in arguments], run)
    processes = [
        context.Process(target=_be_a_rank, args=(*shared, rank, ranks)) for rank in range(ranks)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()
