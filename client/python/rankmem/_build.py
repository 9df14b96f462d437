"""Compiles the probe for the installed torch and Python, once: torch's C++ ABI is not stable."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from rankmem._installation import SOURCE_ROOT
from rankmem._notices import warn
from rankmem._toolchain import TorchFlags, torch_flags

_FOLDERS = ("client/ring", "client/probe")


class BuildError(Exception):
    """The probe cannot be built. The message says why, and what would help."""


def cached_probe(flags: TorchFlags) -> Path | None:
    """One with CUDA will do where CUDA's headers are gone, as in an image's last stage."""
    names = [_name(flags, cuda) for cuda in ((True,) if flags.cuda_includes else (True, False))]
    places = (folder / name for name in names for folder in _cache_folders())
    return next(
        (path for path in places if os.path.exists(path) and _is_trusted(path.parent)), None
    )


def lacks_cuda(flags: TorchFlags, cached: Path | None) -> bool:
    """Whether torch has CUDA, and the probe has to do without."""
    if not torch.version.cuda or flags.cuda_includes:
        return False
    return cached is None or cached.name != _name(flags, with_cuda=True)


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"there is no C++ compiler ({compiler[0]}). Install g++, or set CXX")
    return compiler


def find_python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise BuildError(f"Python's headers are not in {folder}. Install python3-dev")
    return folder


def probe_library() -> Path:
    """Returns the compiled probe. Of processes that ask at once, one compiles and the rest wait."""
    flags = torch_flags()
    cached = cached_probe(flags)
    if lacks_cuda(flags, cached):
        warn("CUDA's headers were not found, so GPU memory is not recorded. Set CUDA_HOME")
    if cached is not None:
        return cached
    folders = _cache_folders()
    writable = next((folder for folder in folders if _make_writable(folder)), None)
    if writable is None:
        raise BuildError(f"cannot write to {folders[0]}. Set RANKMEM_CACHE_DIR")
    library = writable / _name(flags, with_cuda=bool(flags.cuda_includes))
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            warn(f"compiling the probe for torch {torch.__version__}; this happens once")
            _compile(flags, library)
    return library


def _sources(pattern: str) -> list[Path]:
    return sorted(path for folder in _FOLDERS for path in (SOURCE_ROOT / folder).glob(pattern))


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
    try:
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    except OSError:
        return False
    return _is_trusted(folder) and os.access(folder, os.W_OK)


def _units(with_cuda: bool) -> list[list[Path]]:
    """Groups the sources, so that the large headers of torch and Python are each read once."""
    sources = [path for path in _sources("*.cc") if path.name != "client.cc"]
    python = [path for path in sources if path.name == "python_interpreter.cc"]
    cuda = [path for path in sources if path.name.startswith("cuda_")]
    with_autograd = ("graph_watch", "scope_hooks", "tensor_memory")
    torch_hooks = [path for path in sources if path.stem in with_autograd]
    rest = [path for path in sources if path not in python + cuda + torch_hooks]
    cuda = [path for path in cuda if (path.name != "cuda_absent.cc") == with_cuda]
    return [torch_hooks, rest, cuda, python]


def _compile(flags: TorchFlags, library: Path) -> None:
    compiler, python_include = find_compiler(), find_python_headers()
    options = ["-std=c++20", "-O3", "-w", "-fPIC", "-fno-plt", "-fvisibility=hidden"]
    options.append(f"-I{SOURCE_ROOT}")
    options += [f"-D{definition}" for definition in flags.definitions]
    options += [f"-I{path}" for path in (*flags.includes, *flags.cuda_includes, python_include)]
    log = library.with_suffix(".log")

    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:

        def compile_unit(sources: list[Path]) -> str:
            unit = Path(scratch, sources[0].name)
            names = (source.relative_to(SOURCE_ROOT) for source in sources)
            unit.write_text("".join(f'#include "{name}"\n' for name in names))
            _run([*compiler, *options, "-c", str(unit), "-o", f"{unit}.o"], log)
            return f"{unit}.o"

        with ThreadPoolExecutor() as pool:
            objects = list(pool.map(compile_unit, _units(with_cuda=bool(flags.cuda_includes))))
        linked = Path(scratch, library.name)
        libraries = [*flags.libraries, *flags.cuda_libraries]
        _run([*compiler, "-shared", *objects, *libraries, "-o", str(linked)], log)
        linked.replace(library)


def _run(command: list[str], log: Path) -> None:
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0:
        log.write_text(f"{shlex.join(command)}\n{result.stdout}{result.stderr}")
        raise BuildError(f"the probe does not compile for torch {torch.__version__}; see {log}")


if __name__ == "__main__":
    probe_library()
