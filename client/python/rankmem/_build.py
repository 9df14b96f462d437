"""This module compiles the probe, the C++ library that records allocations inside a process.

torch's C++ ABI changes with each release, so the probe is compiled on the user's machine, once for
each torch and Python, and kept in a cache. That happens on the thread that first starts recording.
A file lock makes the other ranks wait for the one that compiles.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import torch

from rankmem._errors import OwnErrors
from rankmem._failed_build import FailedBuild
from rankmem._installation import SOURCE_ROOT
from rankmem._python import why_unsupported
from rankmem._toolchain import TorchFlags, torch_flags
from rankmem._warnings import warn

_FOLDERS = ("client/nvml", "client/ring", "client/sync", "client/probe/*")

NO_CUDA_HEADERS = (
    "CUDA's C headers were not found, so only CPU memory is recorded. To record GPU memory, set "
    "CUDA_HOME to the folder of a CUDA toolkit"
)
NO_ROCM = (
    "this torch is built for ROCm, and rankmem cannot record AMD GPUs, so only CPU memory is "
    "recorded"
)


class BuildError(Exception):
    """The probe cannot be built. The message says why, and what would help."""


class _CompilerInterruptedError(BuildError):
    """The job's launcher or its user has stopped the compiler, which may work the next time."""


def cached_probe(flags: TorchFlags) -> Path | None:
    """Finds a compiled probe. One with CUDA is used even where CUDA's headers are gone."""
    names = [_name(flags, cuda) for cuda in ((True,) if flags.cuda_includes else (True, False))]
    places = (folder / name for name in names for folder in _cache_folders())
    return next(
        (path for path in places if os.access(path, os.F_OK) and _is_trusted(path.parent)), None
    )


def lacks_cuda(flags: TorchFlags, cached: Path | None) -> bool:
    """Returns whether torch has CUDA, and the probe has to do without."""
    if not torch.version.cuda or flags.cuda_includes:
        return False
    return cached is None or cached.name != _name(flags, with_cuda=True)


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise BuildError(
            f"there is no C++ compiler ({compiler[0]}) to build the library that records "
            "allocations. Install g++, or set CXX to a compiler"
        )
    return compiler


def find_python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise BuildError(
            f"Python's C headers are not in {folder}, and the library that records allocations "
            "cannot be built without them. Install python3-dev"
        )
    return folder


def probe_library(*, retry: bool = False) -> Path:
    """Returns the compiled probe. Of processes that ask at once, one compiles and the rest wait.

    A build that has failed lately fails again at once, unless `retry` is set.
    """
    if reason := why_unsupported():
        raise BuildError(reason)
    flags = torch_flags()
    cached = cached_probe(flags)
    if lacks_cuda(flags, cached):
        warn(NO_CUDA_HEADERS)
    if cached is not None:
        return cached
    folders = _cache_folders()
    writable = next((folder for folder in folders if _make_writable(folder)), None)
    if writable is None:
        raise BuildError(
            f"cannot write to {folders[0]}, where rankmem keeps the library that it compiles. "
            "Set RANKMEM_CACHE_DIR to a writable folder"
        )
    library = writable / _name(flags, with_cuda=bool(flags.cuda_includes))
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            _compile_unless_it_failed(flags, library, retry)
    return library


def remembered_failure(flags: TorchFlags) -> str | None:
    """Returns why the probe lately failed to compile with the present compiler and settings."""
    name, command = _name(flags, with_cuda=bool(flags.cuda_includes)), _compile_command(flags)
    messages = [FailedBuild(folder / name, command).recall() for folder in _cache_folders()]
    return next(filter(None, messages), None)


def _compile_unless_it_failed(flags: TorchFlags, library: Path, retry: bool) -> None:
    failure = FailedBuild(library, _compile_command(flags))
    if not retry and (message := failure.recall()):
        raise BuildError(f"{message}. To try again, run `rankmem doctor --build-probe`")
    warn(
        "compiling the probe (the library that records allocations) for torch "
        f"{torch.__version__}. This takes about a minute, and later runs reuse it"
    )
    with OwnErrors(BuildError, OSError) as caught:
        _compile(flags, library)
    if caught.error is None:
        return
    if not isinstance(caught.error, _CompilerInterruptedError):
        failure.remember(str(caught.error))
    raise BuildError(str(caught.error))


def _sources(pattern: str) -> list[Path]:
    return sorted(path for folder in _FOLDERS for path in SOURCE_ROOT.glob(f"{folder}/{pattern}"))


def _name(flags: TorchFlags, with_cuda: bool) -> str:
    versions = (torch.__version__, torch.version.git_version, torch.version.cuda, sys.version)
    target = (sysconfig.get_platform(), flags.definitions, with_cuda)
    digest = hashlib.sha256(repr((versions, target)).encode())
    for path in [*_sources("*.*"), Path(__file__)]:
        digest.update(path.read_bytes())
    return f"probe-{digest.hexdigest()[:20]}.so"


def _cache_folders() -> list[Path]:
    if chosen := os.environ.get("RANKMEM_CACHE_DIR"):
        return [Path(chosen)]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(cache, "rankmem"), Path(tempfile.gettempdir(), f"rankmem-{os.getuid()}")]


def _is_trusted(folder: Path) -> bool:
    # Anyone could have made a folder in /tmp, and what is in it gets loaded into the job.
    return folder.parent != Path(tempfile.gettempdir()) or folder.lstat().st_uid == os.getuid()


def _make_writable(folder: Path) -> bool:
    with OwnErrors(OSError):
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        return _is_trusted(folder) and os.access(folder, os.W_OK)
    return False


def _units(with_cuda: bool) -> list[list[Path]]:
    """Groups the sources, so that all that runs for an allocation can be inlined."""
    sources = [path for path in _sources("*.cc") if path.name != "client.cc"]
    cuda = [path for path in sources if path.name.startswith("cuda_")]
    rest = [path for path in sources if path not in cuda]
    return [rest, [path for path in cuda if (path.name != "cuda_absent.cc") == with_cuda]]


def _compile_command(flags: TorchFlags) -> list[str]:
    command = [*find_compiler(), "-std=c++20", "-O3", "-w", "-fPIC", "-fno-plt"]
    command += ["-fvisibility=hidden", f"-I{SOURCE_ROOT}"]
    command += [f"-D{definition}" for definition in flags.definitions]
    includes = (*flags.includes, *flags.cuda_includes, find_python_headers())
    return command + [f"-I{path}" for path in includes]


def _compile(flags: TorchFlags, library: Path) -> None:
    command, log = _compile_command(flags), library.with_suffix(".log")
    with tempfile.TemporaryDirectory(dir=library.parent, ignore_cleanup_errors=True) as scratch:
        units = []
        for sources in _units(with_cuda=bool(flags.cuda_includes)):
            units.append(Path(scratch, sources[0].name))
            names = (source.relative_to(SOURCE_ROOT) for source in sources)
            units[-1].write_text("".join(f'#include "{name}"\n' for name in names))
        _run_together([[*command, "-c", str(unit), "-o", f"{unit}.o"] for unit in units], log)
        linked = Path(scratch, library.name)
        inputs = [*(f"{unit}.o" for unit in units), *flags.libraries, *flags.cuda_libraries]
        _run_together([[*find_compiler(), "-shared", *inputs, "-o", str(linked)]], log)
        linked.replace(library)


def _run_together(commands: list[list[str]], log: Path) -> None:
    """Runs the commands in parallel. An exception, such as a signal handler's, ends them all."""
    processes = []
    try:
        for command in commands:
            process = subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
            processes.append(process)
        for command, process in zip(commands, processes, strict=True):
            output = process.communicate()[0]
            if -process.returncode in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                raise _CompilerInterruptedError(
                    "the compiler was interrupted by a signal. The next run tries again"
                )
            if process.returncode != 0:
                log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + output)
                raise BuildError(
                    f"the probe does not compile for torch {torch.__version__}. "
                    f"The compiler's errors are in {log}"
                )
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    probe_library(retry=True)
