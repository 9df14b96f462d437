"""Which errors the client takes for a library's lack of GPU memory."""

import pytest
import torch

from rankmem._failures import find_outside

PROCESS_GROUP = (
    "NCCL error in: NCCLUtils.cpp:94, unhandled cuda error, NCCL version 2.27.3\n"
    "ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n"
)


@pytest.mark.parametrize(
    ("message", "library", "size"),
    [
        (PROCESS_GROUP + "Cuda failure 2 'out of memory'", "NCCL", 0),
        (PROCESS_GROUP + "Cuda failure 'out of memory'", "NCCL", 0),
        (PROCESS_GROUP + "Failed to CUDA calloc 6291456 bytes", "NCCL", 6291456),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "cuBLAS", 0),
        ("Triton Error [CUDA]: out of memory", "CUDA", 0),
    ],
)
def test_a_librarys_error_is_recognised_behind_another_one(message, library, size):
    error = SystemExit(1)
    error.__context__ = RuntimeError(message)
    failure = find_outside(error)
    assert (failure.library, failure.bytes) == (library, size)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(PROCESS_GROUP + "Cuda failure 1 'invalid argument'"),
        RuntimeError(f"\n-- Process 0 terminated:\n{PROCESS_GROUP}Cuda failure 'out of memory'"),
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError(),
        RuntimeError(5),
    ],
    ids=["another fault", "a launcher's quotation", "torch's allocator", "no text", "a number"],
)
def test_other_errors_are_not(error):
    assert find_outside(error) is None
