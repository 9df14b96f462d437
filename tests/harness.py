"""Runs the real executable, real ranks and real servers for the tests, all on loopback."""

import contextlib
import functools
import json
import os
import random
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
import time
import urllib.request
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
PROGRAMS = ROOT / "build/bin"
EXECUTABLE = os.environ.get("RANKMEM_EXECUTABLE") or str(PROGRAMS / "rankmem")
SAMPLES = Path(os.environ.get("RANKMEM_SAMPLES", ROOT.parent / "shared/samples"))
MIB = 2**20

_TEXT_FIELDS = {"run", "name", "host", "file", "module", "next_page_token", "uuid"}


def sample(name):
    """A real GPU recording. They are other people's files, and not part of the repository."""
    path = SAMPLES / name
    if not path.exists():
        pytest.skip(f"{name} is absent; RANKMEM_SAMPLES names the folder of GPU recordings")
    return path


def wait_for(condition, seconds=90):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def processes_with(argument):
    """The /proc folders of the live processes that have this argument."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(argument) in (folder / "cmdline").read_bytes().split(b"\0"):
                found.append(folder)
    return found


def reserve_address():
    """A free port below those that the kernel hands out: it stays free while a server restarts."""
    while True:
        address = ("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000))
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(address)
            return "{}:{}".format(*address)


def parse_response(text):
    """Protobuf's JSON has 64-bit numbers as strings."""

    def with_numbers(message):
        return {
            key: int(value)
            if key not in _TEXT_FIELDS and re.fullmatch(r"-?\d+", str(value))
            else value
            for key, value in message.items()
        }

    return json.loads(text, object_hook=with_numbers)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=30
    ) as reply:
        return reply.read().decode()


def line_of(script, text):
    (number,) = (n for n, line in enumerate(script.read_text().splitlines(), 1) if text in line)
    return number


def python(*arguments, ranks=None):
    """The command that runs a script, under torchrun if it has ranks."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    return [sys.executable, *(launcher if ranks else []), *arguments]


class Workspace:
    """A temporary folder with a data directory of its own, and the processes started there."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.environment = {
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join([str(TESTS / "programs"), str(ROOT / "client/python")]),
            "RANKMEM_DATA_DIR": str(self.data),
            "RANKMEM_EXECUTABLE": EXECUTABLE,
            "RANKMEM_SPOOL_DIR": str(folder / "spool"),
            "REPORTS": str(folder),
            "USE_HUB_KERNELS": "0",  # on a GPU, transformers would download some
        }
        self.run_flags = []  # for each `rankmem run`
        self._processes = []

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def script(self, source, name="train.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def start(self, *command, env=None, **streams):
        streams = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **streams,
        }
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment | (env or {}),
            text=True,
            start_new_session=True,
            **streams,
        )
        self._processes.append(process)
        return process

    def execute(self, *command, status=0, env=None, stdin=""):
        process = self.start(*command, env=env)
        stdout, stderr = process.communicate(stdin)
        assert status in (None, process.returncode), stderr[-6000:]
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def rankmem(self, *arguments, **options):
        return self.execute(EXECUTABLE, *map(str, arguments), **options)

    def record(self, *command, run="test", **options):
        return self.rankmem("run", "--run", run, *self.run_flags, "--", *command, **options)

    def without_injection(self, *command):
        """For `record`: a command that keeps its simulated GPUs, and is not recorded by itself."""
        return ["env", f"PYTHONPATH={self.environment['PYTHONPATH']}", *command]

    def simulate(self, gpus=1, *flags):
        """Has `record` run its commands on simulated GPUs from now on."""
        self.run_flags = ["--simulate-gpus", gpus, *flags]

    def record_script(self, source, ranks=None, **options):
        return self.record(*python(self.script(source), ranks=ranks), **options)

    def query(self, command, *arguments):
        return parse_response(self.rankmem(command, "--json", *arguments).stdout)

    def steps(self, run="test", rank=0, device="cpu"):
        """The finished steps."""
        steps = self.query("steps", run, "--rank", rank, "--device", device)["steps"]
        return [step for step in steps if step["finished"]]

    def report(self, rank=0):
        """What that rank has passed to `reporting.report`."""
        return json.loads((self.folder / f"report-{rank}.json").read_text())

    def open_store(self):
        """A connection to the data directory's database, for a `with` block."""
        return contextlib.closing(sqlite3.connect(self.data / "rankmem.sqlite"))

    def change_store(self, statement):
        """Commits a statement, which must change some row."""
        with self.open_store() as store, store:
            assert store.execute(statement).rowcount > 0

    @functools.cached_property
    def aggregator(self):
        """One for the data directory, started when it is first needed."""
        return self.serve()

    def serve(self, *arguments, listen="127.0.0.1:0", env=None):
        return Aggregator(self, listen, arguments, env)


class Aggregator:
    def __init__(self, workspace, listen, arguments, env):
        self.log = workspace.folder / f"serve-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            self.process = workspace.start(
                EXECUTABLE,
                "serve",
                "--listen",
                listen,
                "--metrics-listen",
                "127.0.0.1:0",
                *arguments,
                stderr=log,
                env=env,
            )
        self.address = wait_for(lambda: self._logged(r"listening on (\S+)"))
        self.metrics_address = self._logged(r"http://(\S+)/metrics")

    def scrape(self):
        return get(f"http://{self.metrics_address}/metrics")

    def _logged(self, pattern):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(pattern, self.log.read_text())
        return found and found[1]
