"""This module recognises the errors with which NVIDIA's libraries run out of GPU memory.

Such memory does not come from torch's allocator, so the probe sees no failure. All that there is to
see is the exception, and the Client looks at the one that ends the process.
"""

import re
import traceback
from typing import NamedTuple

# Each is matched at the start of a message, so the error of a launcher that quotes a rank's
# traceback is none of them. torch's own "CUDA out of memory" is its allocator's.
_MESSAGES = {
    "NCCL": (
        r"NCCL error in: .*"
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


def find(error: BaseException | None) -> OutsideFailure | None:
    """Looks at `error`, and at the errors that were being handled when it was raised."""
    for _ in range(_MAX_CHAINED_ERRORS):
        if error is None:
            break
        if failure := _recognise(error):
            return failure
        error = error.__cause__ or error.__context__
    return None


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
