"""This module recognises the errors with which a program runs out of GPU memory.

The Client looks at the error that ends the process. NVIDIA's libraries do not get their memory from
torch's allocator, so that error is all that there is to see of their failures.
"""

import re
import traceback
from collections.abc import Iterator
from typing import NamedTuple

import torch

# Each is matched at the start of a message, so the error of a launcher that quotes a rank's
# traceback is none of them. torch's own "CUDA out of memory" is its allocator's.
_MESSAGES = {
    "NCCL": (
        r"[^\n]*NCCL.*"
        r"(Cuda failure (\d+ )?'out of memory'|Failed to CUDA [cm]alloc (async )?(?P<bytes>\d+))"
    ),
    "cuBLAS": r"CUDA error: CUBLAS_STATUS_ALLOC_FAILED",
    "cuDNN": r"cuDNN error: CUDNN_STATUS_(ALLOC_FAILED|INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)",
    "cuFFT": r"cuFFT error: CUFFT_ALLOC_FAILED",
    "cuSOLVER": r"cusolver error: CUSOLVER_STATUS_ALLOC_FAILED",
    "CUDA": r"(CUDA error|CUDA driver error|Triton Error \[CUDA\]): out of memory",
}
_MAX_CHAINED_ERRORS = 8
_MAX_FRAMES = 256


class OutsideFailure(NamedTuple):
    library: str
    bytes: int  # 0 if the message does not say
    frames: list[tuple[str, str, int]]  # file, function and line, outermost first


def is_in_allocator(error: BaseException | None) -> bool:
    return any(isinstance(each, torch.OutOfMemoryError) for each in _chain_of(error))


def find_outside(error: BaseException | None) -> OutsideFailure | None:
    return next(filter(None, map(_recognise, _chain_of(error))), None)


def _chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yields `error`, and the errors that were being handled when it was raised."""
    for _ in range(_MAX_CHAINED_ERRORS):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _recognise(error: BaseException) -> OutsideFailure | None:
    message = error.args[0] if isinstance(error, RuntimeError) and error.args else None
    if not isinstance(message, str):
        return None
    for library, pattern in _MESSAGES.items():
        if match := re.match(pattern, message, re.DOTALL):
            frames = [
                (frame.f_code.co_filename, frame.f_code.co_name, max(line or 0, 0))
                for frame, line in traceback.walk_tb(error.__traceback__)
            ]
            size = int(match.groupdict().get("bytes") or 0)
            return OutsideFailure(library, size, frames[-_MAX_FRAMES:])
    return None
