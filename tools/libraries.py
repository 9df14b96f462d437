"""What an executable needs in order to run on another host."""

import re
import subprocess
from pathlib import Path


def libraries_of(executable: Path) -> list[Path]:
    listing = subprocess.run(["ldd", executable], check=True, capture_output=True, text=True).stdout
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]
