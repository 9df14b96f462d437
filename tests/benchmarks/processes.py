"""What the kernel says of a process."""

import contextlib
import math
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
    return seconds_in(Path(f"/proc/{pid}/stat"))


def cpu_seconds_of_thread(pid, name):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):  # Another thread may have ended meanwhile.
            if (thread / "comm").read_text().strip() == name:
                return seconds_in(thread / "stat")
    return math.nan


def seconds_in(stat_file):
    fields = stat_file.read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
