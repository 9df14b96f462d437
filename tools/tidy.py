"""Runs clang-tidy on every file of a finished build, apart from those that have passed before.

A pass is remembered, for all checkouts, under a hash of all that it depends on: the tool, its
settings, the compiler's flags, and the content of the file and of every header that it includes.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rankmem-dev", "tidy")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def files_by_object(build: Path) -> dict[str, list[Path]]:
    """What the compiler read for each object file, from Ninja's records."""
    records = (
        record.splitlines()
        for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n")
    )
    return {
        lines[0].partition(": #deps")[0]: [build / line.strip() for line in lines[1:]]
        for lines in records
        if lines
    }


@functools.cache
def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def settings_for(source: Path, build: Path) -> list[Path]:
    """Returns the files of settings that apply, the nearest first.

    CMake joins a target's sources in one file of the build, whose folders mirror the sources'.
    """
    if source.is_relative_to(build):
        source = ROOT / source.relative_to(build)
    files = (folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT))
    return [file for file in files if file.exists()]


def check(build: Path, source: Path, settings: Path, stamp: Path) -> bool:
    command = ["clang-tidy", "--quiet", f"--config-file={settings}", f"-p={build}", str(source)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(build: Path) -> int:
    PASSES.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy", "--version").partition("Host CPU")[0]
    dependencies = files_by_object(build)
    pending = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.is_relative_to(build) and source.parent.name != "Unity":
            continue  # generated code
        settings = settings_for(source, build)
        files = dependencies[entry["command"].split(" -o ")[1].split()[0]]
        digests = sorted(digest_of(file) for file in [*files, *settings])
        flags = entry["command"].replace(str(ROOT), "").replace(" -Werror", "")
        stamp = PASSES / hashlib.sha256(repr((version, flags, digests)).encode()).hexdigest()
        if not stamp.exists():
            pending.append((source, settings[0], stamp))

    print(f"clang-tidy: {len(pending)} files to check", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda job: check(build, *job), pending))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
