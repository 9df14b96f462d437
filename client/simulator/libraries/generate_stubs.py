"""The build runs this program to define the functions of NVIDIA's libraries that have no code here.

usage: generate_stubs.py LIST OUTPUT PREPROCESSED_HEADERS...

Each is a weak symbol, so a function that is written by hand takes its place.
"""

import fnmatch
import re
import sys
from pathlib import Path

_FUNCTION = re.compile(r"\b((?:cu|cuda|cublas|cudnn|nccl|nvml)[A-Z]\w*)\s*\((?!\s*\*)")

# The status by which each library says that it cannot do something, by the start of its names.
_REFUSALS = {
    "cublas": 15,  # CUBLAS_STATUS_NOT_SUPPORTED
    "cudnn": 3000,  # CUDNN_STATUS_NOT_SUPPORTED
    "cufft": 16,  # CUFFT_NOT_SUPPORTED
    "curand": 203,  # CURAND_STATUS_INITIALIZATION_FAILED
    "cusolver": 9,  # CUSOLVER_STATUS_NOT_SUPPORTED
    "cusparse": 10,  # CUSPARSE_STATUS_NOT_SUPPORTED
    "cu": 801,  # cudaErrorNotSupported, and the driver's CUDA_ERROR_NOT_SUPPORTED
    "nccl": 5,  # ncclInvalidUsage
    "nvml": 3,  # NVML_ERROR_NOT_SUPPORTED
}

_NOT_SIMULATED = "is not simulated"
_DEFINITIONS = {
    "launches a kernel": "int {name}() {{ LaunchKernel(); return 0; }}",
    "returns a handle": "int {name}(void** handle) {{ *handle = NewHandle(); return 0; }}",
    "does nothing": "int {name}() {{ return 0; }}",
    "is left to the real library": "",
    _NOT_SIMULATED: 'int {name}() {{ WarnNotSimulated("{name}"); return {refusal}; }}',
}

_PREAMBLE = """\
#include "client/simulator/gpu/streams.h"
#include "client/simulator/job/warnings.h"
#include "client/simulator/libraries/handles.h"
using namespace rankmem::simulator;
"""


def read_list(path: Path) -> dict[str, str]:
    """Returns the heading that each name or pattern stands under."""
    headings, heading = {}, ""
    for line in path.read_text().splitlines():
        if line.startswith("["):
            heading = line.strip("[]")
        elif line and not line.startswith("#"):
            headings[line] = heading
    return headings


def define(name: str, headings: dict[str, str]) -> str:
    listed = (headings[pattern] for pattern in headings if fnmatch.fnmatchcase(name, pattern))
    refusal = next((code for start, code in _REFUSALS.items() if name.startswith(start)), None)
    definition = _DEFINITIONS[next(listed, _NOT_SIMULATED)].format(name=name, refusal=refusal)
    return definition and f'extern "C" [[gnu::weak]] {definition}\n'


def main(listing: Path, output: Path, *headers: Path) -> None:
    headings = read_list(listing)
    names = {name for name in headings if name.isidentifier()}
    for header in headers:
        names.update(_FUNCTION.findall(header.read_text()))
    output.write_text(_PREAMBLE + "".join(define(name, headings) for name in sorted(names)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
