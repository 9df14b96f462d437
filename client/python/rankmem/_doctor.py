"""This module has those checks of `rankmem doctor` that are about the job's Python and torch.

The command runs it as a program in that Python. It prints a line for each check, and exits with 1
if one fails.
"""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from typing import Literal

from rankmem._python import why_unsupported

# A check is a verdict, a subject and a text. `FAIL` keeps rankmem from working, and a `note` names
# something that rankmem will not know.
Check = tuple[Literal["ok", "note", "FAIL"], str, str]

_OLDEST_TORCH = (2, 8)
_NCCL_WITH_STATISTICS = (2, 29, 7)
_CXX20 = "#include <ranges>\n#include <span>\nstatic_assert(std::ranges::range<std::span<int>>);"


def _compiler() -> Check:
    from rankmem._build import BuildError, find_compiler

    try:
        command = find_compiler()
    except BuildError as error:
        return "FAIL", "compiler", str(error)
    trial = [*command, "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    if subprocess.run(trial, input=_CXX20, capture_output=True, text=True).returncode != 0:
        return (
            "FAIL",
            "compiler",
            f"{command[0]} does not support C++20. Install g++ 12 or later, or conda-forge's "
            "cxx-compiler, and set CXX to it",
        )
    version = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout
    return "ok", "compiler", version.partition("\n")[0]


def _headers(torch_includes: list[str]) -> Check:
    from rankmem._build import BuildError, find_python_headers

    if not os.path.isdir(os.path.join(torch_includes[0], "c10")):
        return (
            "FAIL",
            "headers",
            f"torch's C++ headers are not in {torch_includes[0]}. Install torch again",
        )
    try:
        find_python_headers()
    except BuildError as error:
        return "FAIL", "headers", str(error)
    return "ok", "headers", "Python's and torch's C++ headers are installed"


def _probe(build: bool) -> Iterator[Check]:
    from rankmem._build import BuildError, cached_probe, probe_library, remembered_failure
    from rankmem._toolchain import torch_flags

    flags = torch_flags()
    library = cached_probe(flags)
    tools = [_compiler(), _headers(flags.includes)]
    for verdict, subject, text in tools:
        needless = verdict == "FAIL" and library is not None
        yield (
            ("note", subject, f"not needed until torch or Python changes: {text}")
            if needless
            else (verdict, subject, text)
        )
    has_tools = all(verdict != "FAIL" for verdict, _, _ in tools)
    if library is None and has_tools and not build and (failure := remembered_failure(flags)):
        yield "FAIL", "probe", f"{failure}. To try again, add --build-probe"
        return
    if library is None and not (build and has_tools):
        yield (
            "note",
            "probe",
            "the library that records allocations is not compiled yet. The first run compiles "
            "it, or add --build-probe to do so now",
        )
        return
    try:
        library = probe_library(retry=True)
        ctypes.CDLL(str(library))
    except BuildError as error:
        yield "FAIL", "probe", str(error)
    except OSError as error:
        yield "FAIL", "probe", f"{error}. Delete that file, and run this again with --build-probe"
    else:
        yield "ok", "probe", str(library)


def _gpu() -> Iterator[Check]:
    import torch

    from rankmem._build import NO_CUDA_HEADERS, NO_ROCM, cached_probe, lacks_cuda
    from rankmem._toolchain import torch_flags

    if torch.version.hip:
        yield "note", "CUDA", NO_ROCM
        return
    if not torch.version.cuda:
        yield "note", "CUDA", "this torch is built without CUDA, so only CPU memory is recorded"
        return
    flags = torch_flags()
    gpus = torch.cuda.device_count()
    if lacks_cuda(flags, cached_probe(flags)):
        yield "FAIL", "CUDA", NO_CUDA_HEADERS
    elif torch.cuda.get_allocator_backend() != "native":
        yield (
            "note",
            "CUDA",
            "this CUDA allocator reports only totals, without peaks or lines. To get those, "
            "remove `backend:` from PYTORCH_CUDA_ALLOC_CONF",
        )
    else:
        yield "ok", "CUDA", f"{torch.version.cuda}, with {gpus or 'no'} GPU{'s' * (gpus > 1)} here"
    if gpus:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            yield (
                "note",
                "NVML",
                "libnvidia-ml.so.1 does not load, so rankmem cannot tell how full a GPU is. "
                "In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES",
            )
    yield _nccl()


def _nccl() -> Check:
    import torch.distributed

    if not (torch.distributed.is_available() and torch.distributed.is_nccl_available()):
        return "note", "NCCL", "this torch is built without NCCL"
    version = tuple(torch.cuda.nccl.version()[:3])  # type: ignore[no-untyped-call]
    name = ".".join(map(str, version))
    if version < _NCCL_WITH_STATISTICS:
        return (
            "note",
            "NCCL",
            f"{name} does not report how much GPU memory its buffers take. To see that, use a "
            "torch with NCCL 2.29.7 or later",
        )
    if os.environ.get("NCCL_CUMEM_ENABLE") == "0":
        return "note", "NCCL", "NCCL does not report its GPU memory while NCCL_CUMEM_ENABLE is 0"
    return "ok", "NCCL", name


def _examine(build: bool) -> Iterator[Check]:
    if reason := why_unsupported():
        yield "FAIL", "python", f"{reason}. Name the job's Python with --python"
        return
    yield "ok", "python", f"{platform.python_version()} at {sys.executable}"
    try:
        import torch
    except (ImportError, OSError) as error:
        yield "FAIL", "torch", f"{error}. Install it, or name the job's Python with --python"
        return
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        yield "FAIL", "torch", f"{torch.__version__} is too old. Install 2.8 or later"
        return
    yield "ok", "torch", torch.__version__
    yield from _probe(build)
    yield from _gpu()


def main() -> int:
    failed = False
    for verdict, subject, text in _examine(build="--build-probe" in sys.argv):
        print(f"{verdict:<6}{subject:<12}{text}", flush=True)
        failed |= verdict == "FAIL"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
