"""Makes a wheel that was built with conda-forge's toolchain self-contained, for glibc 2.28.

auditwheel would leave libstdc++ to the host, and an old host's is too old. Only rankmem's own
executable loads these libraries, so they cannot clash with those of the training process.
"""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from libraries import libraries_of


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def copy_licences(toolchain: Path, libraries: list[Path], folder: Path) -> None:
    files = {str(library.resolve().relative_to(toolchain)) for library in libraries}
    for record in (toolchain / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        texts = Path(package["link"]["source"], "info/licenses")
        if texts.exists():
            shutil.copytree(texts, folder / record.stem)
        (folder / record.stem).mkdir(parents=True, exist_ok=True)
        (folder / record.stem / "SPDX").write_text(f"{package['license']}\n")


def main(wheel: Path, toolchain: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
        (content,) = Path(scratch).iterdir()
        native = content / "rankmem/_native"
        executable = native / "bin/rankmem"
        libraries = [
            path for path in libraries_of(executable) if path.resolve().is_relative_to(toolchain)
        ]
        (native / "lib").mkdir()
        copies = [Path(shutil.copy(library, native / "lib")) for library in libraries]
        copy_licences(toolchain, libraries, native / "share/licenses")
        run(toolchain / "bin/strip", "--strip-unneeded", *copies)
        # Unlike a RUNPATH, this comes before the user's LD_LIBRARY_PATH.
        for file in (executable, *copies):
            run(toolchain / "bin/patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", file)
        for file in (native / "share/rankmem/simulator").iterdir():
            run(toolchain / "bin/patchelf", "--set-rpath", "$ORIGIN", file)

        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", destination, content)
    packed = destination / wheel.name
    tag = f"manylinux_2_28_{platform.machine()}"
    run(sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, packed)
    for result in destination.glob(f"*{tag}.whl"):
        print(f"{result}: {result.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), Path(sys.argv[3]))
