"""What the kernel says of a process."""

import os
import re
from pathlib import Path


def megabytes(pid, figure="VmRSS"):
    return (
        int(re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        * 1024
        / 1e6
    )


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
