"""This module finds the compiler flags that match the installed torch.

_build.py compiles the probe with them, and CMake gets them as JSON by running this module.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path

import torch


@dataclasses.dataclass(frozen=True)
class TorchFlags:
    definitions: list[str]
    includes: list[str]
    libraries: list[str]
    # Empty if torch has no CUDA, or CUDA's headers cannot be found.
    cuda_includes: list[str]
    cuda_libraries: list[str]


def torch_flags() -> TorchFlags:
    package = Path(torch.__file__).parent
    # conda's torch keeps its headers and libraries in the environment's own folders.
    roots = [package, Path(sys.prefix)]
    include = next(
        (root / "include" for root in roots if (root / "include/c10").is_dir()), package / "include"
    )
    lib = next(
        (root / "lib" for root in roots if (root / "lib/libc10.so").exists()), package / "lib"
    )
    cuda_includes = _cuda_includes(package.parent) if torch.version.cuda else []
    return TorchFlags(
        definitions=[
            "NDEBUG",  # as in torch's own build: the layout of its classes depends on it
            f"_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            "AT_PER_OPERATOR_HEADERS",
        ],
        includes=[str(include), str(include / "torch/csrc/api/include")],
        libraries=[str(lib / "libtorch_cpu.so"), str(lib / "libc10.so")],
        cuda_includes=cuda_includes,
        cuda_libraries=[str(lib / "libc10_cuda.so")] if cuda_includes else [],
    )


def _cuda_includes(site_packages: Path) -> list[str]:
    toolkits = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), "/usr"]
    candidates = [
        *sorted(site_packages.glob("nvidia/cu*/include")),
        # NVIDIA's runtime wheel lacks crt/, which Triton's has.
        site_packages / "triton/backends/nvidia/include",
        *Path(sys.prefix).glob("targets/*/include"),
        *(Path(toolkit, "include") for toolkit in toolkits),
    ]
    folders = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((path for path in candidates if (path / header).exists()), None)
        if folder is None:
            return []
        folders.append(str(folder))
    return list(dict.fromkeys(folders))


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(torch_flags())))
