"""Another process that takes the memory of the first GPU, until the one that started it ends."""

import subprocess
import sys

import torch


def fill_gpu(leave_mib):
    free_bytes = torch.cuda.mem_get_info()[0]
    return torch.empty(free_bytes - leave_mib * 2**20, dtype=torch.uint8, device="cuda")


def start_neighbour(leave_mib):
    command = [sys.executable, __file__, str(leave_mib)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    print(process.pid, flush=True)
    return process


if __name__ == "__main__":
    held = fill_gpu(int(sys.argv[1]))
    print(flush=True)
    sys.stdin.read()
