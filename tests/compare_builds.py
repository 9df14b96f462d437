"""Gives two rankmem executables the same inputs, and prints the answers that differ.

Use it to show that a change of the code leaves behaviour as it was. Each question is asked in two
comparisons. In `read`, both executables read a data directory that the old one wrote. In `write`,
each reads the data directory that it wrote itself. A data directory is written in three ways:

  import   `rankmem import` sends every event of a job's recordings.
  replay   `rankmem replay` sends the job's last rank, with equal steps as repetitions.
  recover  `rankmem serve` opens a stored history, and recovers its unfinished streams.

The inputs are tests/fixtures and the folders that are named. In those, the recordings of one folder
are a job, and each rankmem.sqlite or *.sqlite.gz is a stored history.
"""

import argparse
import base64
import contextlib
import difflib
import gzip
import itertools
import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import EXECUTABLE, TESTS, reserve_address, wait_for

EXPORT_FORMATS = ("perfetto", "snapshot", "timeline", "raw", "csv")
LINES_OF_A_DIFFERENCE = 24
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("RANKMEM_")},
    "COLUMNS": "120",
    "NO_COLOR": "1",
}


def call(executable, data, *arguments, check=True):
    """Runs a command on the data directory `data`, from the folder that holds it."""
    result = subprocess.run(
        [executable, *map(str, arguments)],
        cwd=data.parent,
        env=ENVIRONMENT | {"RANKMEM_DATA_DIR": data.name},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if check and result.returncode != 0:
        sys.exit(f"{' '.join(result.args)} failed:\n{result.stderr}")
    return result


@contextlib.contextmanager
def serving(executable, data):
    """Yields the address of an aggregator, which is stopped in an orderly way afterwards."""
    address = reserve_address()
    host, port = address.split(":")
    command = [executable, "serve", "--listen", address, "--metrics-listen", f"{host}:0"]
    command += ["--data-dir", data, "--max-age", "36500d"]

    def listens():
        assert server.poll() is None, f"{executable} cannot serve {data}"
        with socket.socket() as trial:
            return trial.connect_ex((host, int(port))) == 0

    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(listens)
            yield address
        finally:
            server.terminate()


def write_by_import(executable, data, jobs):
    for run, recordings in jobs.items():
        call(executable, data, "import", *recordings, "--run", run)


def write_by_replay(executable, data, jobs):
    # A replay starts each rank when it joins, so the order of several ranks is not repeatable.
    with serving(executable, data) as address:
        for run, recordings in jobs.items():
            flags = ("--ranks", 1, "--run", run, "--aggregator", address)
            call(executable, data, "replay", recordings[-1], *flags)


def write_by_recovery(executable, data, store):
    unpack(store, data)
    with serving(executable, data) as address:
        call(executable, data, "runs", "--aggregator", address)


def unpack(store, data):
    if store.suffix == ".gz":
        data.mkdir()
        (data / "rankmem.sqlite").write_bytes(gzip.decompress(store.read_bytes()))
    else:
        shutil.copytree(store.parent, data)


def questions_about(run, other_run):
    """Yields command lines. `run` is an entry of `rankmem runs --json`."""
    name, last_rank, steps = run["name"], run["world_size"] - 1, int(run["steps"])
    late = f"--rank {last_rank} --step {max(steps - 2, 0)}"  # a repeat, if the run has any
    traced = "--rank 0 --step 1"
    for query in ("diagnose", "compare", "steps", "peak", "usage", "timeline", "tree"):
        yield f"{query} {name}"
        yield f"{query} {name} --json"
    yield f"top {name} --once"
    yield f"diff {other_run} {name} --fail-above 5% --top 3"
    yield f"diff {other_run} {name} --json"
    yield f"compare {name} --step 1 --device cpu --min-excess-ratio 0.01"
    yield f"steps {name} --rank {last_rank} --first-step 2 --device cpu --attempt 0 --json"
    yield f"peak {name} {late} --by category"
    yield f"peak {name} {late} --by site --json"
    yield f"peak {name} {traced} --by module --top 3"
    yield f"peak {name} {traced} --by op --json"
    yield f"peak {name} --rank {last_rank} --step {steps} --json"  # the unfinished step
    yield f"timeline {name} {late} --points 50 --json"
    yield f"tree {name} {late} --json"
    yield f"tree {name} {traced} --torch-frames --depth 12 --filter linear"
    yield f"report {name}"
    for export_format in EXPORT_FORMATS:
        yield f"export {name} {late} --format {export_format}"
    yield f"export {name} --format perfetto"
    yield f"export {name} --format csv"


def questions_for(executable, data):
    runs = json.loads(call(executable, data, "runs", "--json").stdout)["runs"]
    yield from ("runs", "runs --json", "peak no-such-run", f"trace {runs[0]['name']}")
    for run, other in zip(runs, runs[1:] + runs[:1], strict=True):
        yield from questions_about(run, other["name"])


def readable(question, content):
    """Turns a file that a command wrote into lines, so that a difference can be shown."""
    if question.startswith("report"):
        page = content.decode()
        packed = re.findall(r'id="(overview|detail-[\d-]+)">([^<]*)', page)
        assert packed, "the report's data was not found"
        data = [name + zlib.decompress(base64.b64decode(text)).decode() for name, text in packed]
        notices = re.findall('<p class="card notice">.*', page)
        return "\n".join(notices + data).replace("{", "\n{")
    if "--format snapshot" in question:
        return repr(pickle.loads(content)).replace("}, ", "},\n")
    if "--format perfetto" in question:
        return content.hex("\n", -32)
    return content.decode().replace("],", "],\n")


def answer(executable, data, question):
    output = data.parent / re.sub(r"\W+", "-", question)
    flags = ["--output", output.name] if question.startswith(("export", "report")) else []
    result = call(executable, data, *question.split(), *flags, check=False)
    text = f"exit status {result.returncode}\n{result.stdout}{result.stderr}"
    if flags and output.exists():
        text += readable(question, output.read_bytes())
        output.unlink()
    return text


def without_wall_clock(way, question, text):
    """Removes what depends on the time at which the data directory was written."""
    if question.startswith("runs"):  # a run starts when its aggregator first hears of it
        return re.sub(r'\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?|"start_time_ns": "\d+"', "START", text)
    if way != "replay":
        return text
    # A replay moves all events of a run to the present, so only their distances can be compared.
    # Times are Unix times in microseconds or nanoseconds, whose first ten digits are the seconds.
    numbers = re.compile(r"\b\d{16}(?:\d{3})?\b")
    times = {n for n in numbers.findall(text) if abs(int(n[:10]) - time.time()) < 24 * 3600}
    earliest = min(map(int, times), default=0)

    def relative(found):
        if found[0] not in times:
            return found[0]
        # The two runs of `diff` have moved by different amounts.
        return "TIME" if question.startswith("diff") else f"+{int(found[0]) - earliest}"

    return numbers.sub(relative, text)


def difference(label, old_text, new_text):
    """Returns the first lines that differ under a heading, or "" if none does."""
    if old_text == new_text:
        return ""
    old_lines, new_lines = old_text.split("\n"), new_text.split("\n")
    # difflib is slow on large exports, so it gets only the lines from the first difference on.
    pairs = enumerate(itertools.zip_longest(old_lines, new_lines))
    start = max(next(number for number, (a, b) in pairs if a != b) - 2, 0)
    window = slice(start, start + 500)
    lines = difflib.unified_diff(old_lines[window], new_lines[window], n=2, lineterm="")
    shown = itertools.islice(lines, 3, 3 + LINES_OF_A_DIFFERENCE)
    return "\n".join([f"== {label}, from line {start + 1}", *shown])


def compare(old, new, only, way, write, source):
    """Has each executable `write` a data directory, and yields a `difference` for each answer."""

    def ask(question):
        expected = answer(old, old_data, question)
        read = difference(f"read, {way}: {question}", expected, answer(new, old_data, question))
        if way == "replay" and "--format perfetto" in question:
            return [read]  # the time of the replay is in every event, and not as text
        texts = (expected, answer(new, new_data, question))
        texts = (without_wall_clock(way, question, text) for text in texts)
        return [read, difference(f"write, {way}: {question}", *texts)]

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        old_data, new_data = (Path(scratch, side, "data") for side in ("old", "new"))
        for executable, data in ((old, old_data), (new, new_data)):
            data.parent.mkdir()
            write(executable, data, source)
        questions = [q for q in questions_for(old, old_data) if re.search(only, f"{way}: {q}")]
        yield from itertools.chain.from_iterable(pool.map(ask, questions))


def find_inputs(folders):
    """Returns the recordings of each job by its name, and the stored histories."""
    jobs, stores = {}, []
    for folder in folders:
        recordings = sorted(folder.rglob("*.rankmem"))
        found = sorted([*folder.rglob("*.sqlite.gz"), *folder.rglob("rankmem.sqlite")])
        if not recordings and not found:
            sys.exit(f"{folder} has neither recordings nor a stored history")
        stores += found
        for file in recordings:
            name = re.sub(r"\W+", "-", str(file.parent.relative_to(folder.parent)))
            jobs.setdefault(name, []).append(file)
    return jobs, stores


def can_read(executable, store):
    """Says so, and returns False, if the store has a later version than the executable knows."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(store, Path(scratch, "data"))
        refusal = call(executable, Path(scratch, "data"), "runs", check=False).stderr
    if too_new := "upgrade rankmem" in refusal:
        print(f"{store} is left out, because it is too new for {executable}.")
    return not too_new


def main():
    def absolute(path):
        return Path(path).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", type=absolute, help="the executable from before the change")
    parser.add_argument("folders", type=absolute, nargs="*", help="more inputs")
    parser.add_argument("--new", type=absolute, default=EXECUTABLE, help="default: this checkout's")
    parser.add_argument(
        "--only",
        default="",
        metavar="REGEX",
        help="ask only the questions that match, such as 'replay: (steps|peak).*json'",
    )
    arguments = parser.parse_intermixed_args()

    jobs, stores = find_inputs([TESTS / "fixtures", *arguments.folders])
    ways = [("import", write_by_import, jobs), ("replay", write_by_replay, jobs)]
    ways += [
        (f"recover {file.parent.name}/{file.name}", write_by_recovery, file)
        for file in stores
        if can_read(str(arguments.old), file)
    ]
    compared = different = 0
    for way in ways:
        for found in compare(str(arguments.old), str(arguments.new), arguments.only, *way):
            compared += 1
            if found:
                different += 1
                print(found, flush=True)
    print(f"{different} of {compared} answers differ.")
    sys.exit(1 if different or not compared else 0)


if __name__ == "__main__":
    main()
