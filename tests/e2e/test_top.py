"""`rankmem top` in a pipe, and on a terminal whose screen an emulator keeps."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import pyte
import pytest

import forked
from harness import EXECUTABLE, TESTS, line_of, python, wait_for

PROGRAM = TESTS / "programs/uneven.py"
RUN = "漢字 \x1b[31m run"


@pytest.fixture(scope="module")
def recorded(shared_workspace):
    forked.record(shared_workspace, PROGRAM, run=RUN, ranks=2)
    return shared_workspace


class Terminal:
    def __init__(self, workspace, columns, rows, *flags, **variables):
        self.outer, self.inner = pty.openpty()
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.resize(columns, rows)
        environment = {"TERM": "xterm", "NO_COLOR": "", **variables}
        self.process = workspace.start(
            EXECUTABLE,
            "top",
            "--interval=0.1",
            *flags,
            stdin=self.inner,
            stdout=self.inner,
            env=environment,
        )

    def resize(self, columns, rows):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.screen.resize(rows, columns)

    def shows(self, pattern):
        def look():
            while select.select([self.outer], [], [], 0.02)[0]:
                self.stream.feed(os.read(self.outer, 65536))
            return re.search(pattern, "\n".join(self.screen.display))

        return wait_for(look)

    def colours(self):
        return {cell.fg for row in self.screen.buffer.values() for cell in row.values()} - {
            "default"
        }

    def echoes(self):
        return bool(termios.tcgetattr(self.inner)[3] & termios.ECHO)


def test_a_pipe_gets_one_plain_look_with_the_fullest_rank_first(recorded):
    text = recorded.rankmem("top", env={"COLUMNS": "160"}).stdout
    assert "\x1b" not in text
    rows = re.findall(r"^ +(\d) +cpu +19 +(\S+ MiB) .* ([A-Z?]+)$", text, re.MULTILINE)
    peaks = re.search(r"peak +(\S+ MiB) +(\S+ MiB)", recorded.rankmem("compare", RUN).stdout)
    assert [row[:2] for row in rows] == [("1", peaks[2]), ("0", peaks[1])]
    step, bar = recorded.query("peak", RUN)["step"], rows[0][2]
    for letter, category in {"P": "parameter", "O": "optimizer_state", "?": "unknown"}.items():
        assert bar.count(letter) == pytest.approx(
            len(bar) * step["at_peak"][category] / step["peak_bytes"], abs=1
        )
    assert re.search(rf"Problem: leak on rank 1 .*uneven.py:{line_of(PROGRAM, '# the leak')}", text)
    assert re.search(r"^ +1 .*▁.*█", text, re.MULTILINE)


@pytest.mark.parametrize("columns", [1, 12, 30, 60, 80])
def test_no_line_is_wider_than_asked(recorded, columns):
    lines = recorded.rankmem("top", RUN, env={"COLUMNS": str(columns)}).stdout.splitlines()
    assert max(len(line) + len(re.findall("[漢字]", line)) for line in lines) == columns


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_has_colours_unless_they_are_turned_off_and_is_left_as_it_was(
    recorded, no_color
):
    terminal = Terminal(recorded, 90, 24, NO_COLOR=no_color)
    terminal.shows("Problem: leak")
    assert terminal.screen.display[0].startswith("Run ")
    assert len(terminal.colours()) == (
        0
        if no_color
        else sum(size > 0 for size in recorded.query("peak", RUN)["step"]["at_peak"].values())
    )
    assert not terminal.echoes()
    if no_color:
        terminal.process.send_signal(signal.SIGINT)
    else:
        os.write(terminal.outer, b"q")
    assert terminal.process.wait() == 0
    assert terminal.echoes()


def test_it_waits_for_a_job_follows_it_and_fits_a_new_size(workspace):
    address = workspace.aggregator.address
    terminal = Terminal(workspace, 100, 24)
    terminal.shows("Waiting: there is no run yet")
    workspace.start(
        EXECUTABLE,
        "run",
        "--run=live",
        f"--aggregator={address}",
        "--",
        *python(TESTS / "programs/steady.py", "0"),
    )
    step = int(terminal.shows(r"1 of 1 rank running[^$]*headroom.*\n +0 +cpu +(\d+)")[1])
    wait_for(lambda: int(terminal.shows(r"\n +0 +cpu +(\d+)")[1]) > step)
    terminal.resize(40, 8)
    terminal.shows(r"^Run 'live'.*…\n *\nrank +step +peak *\n")


def test_it_can_be_quit_while_its_aggregator_does_not_answer(workspace):
    workspace.aggregator.process.send_signal(signal.SIGSTOP)
    terminal = Terminal(workspace, 80, 24, f"--aggregator={workspace.aggregator.address}")
    wait_for(lambda: not terminal.echoes())
    os.write(terminal.outer, b"q")
    assert terminal.process.wait(15) == 0  # a connection is given 20 seconds
    assert terminal.echoes()


def test_a_mistyped_run_is_an_error_in_a_pipe(recorded):
    assert "there is no run 'typo'" in recorded.rankmem("top", "typo", status=1).stderr
