"""An exception from a signal's handler reaches the program. The client's own errors do not."""

import pytest

import forked
from harness import TESTS, python

WEIGHT_BYTES = 8 * 8 * 4


@pytest.mark.parametrize(
    ("work", "stride"),
    [
        ("train", 1),
        ("train_with_the_optimizer_in_backward", 1),
        ("ask_nccl", 1),
        ("capture", 7),
        ("restart", 13),
    ],
)
def test_wherever_it_lands_it_arrives_and_later_steps_are_right(workspace, work, stride):
    forked.record(workspace, TESTS / "programs/interrupted.py", work, stride)
    report = workspace.report()
    assert report["swallowed"] == []
    assert report["arrived"] >= 6

    *_, before, last = workspace.steps()
    assert (last["complete"], last["allocations"]) == (True, before["allocations"])
    assert (last["at_end"]["parameter"], last["at_end"]["optimizer_state"]) == (
        2 * WEIGHT_BYTES,
        WEIGHT_BYTES,
    )
    modules = workspace.query("peak", "test", "--step", last["step"], "--by", "module")
    assert {"0", "1"} <= {module["name"] for module in modules["modules"]}


def test_it_arrives_while_the_probe_compiles_and_that_is_no_failed_build(workspace):
    # Each of the compiler's processes waits, and the first one signals the rank.
    compiler = workspace.script(
        "#!/bin/sh\nmkdir signalled && kill -USR1 $PPID\nexec sleep 200", "compiler"
    )
    compiler.chmod(0o755)
    script = workspace.script("""
        import signal

        def on_signal(*_):
            raise TimeoutError

        signal.signal(signal.SIGUSR1, on_signal)
        try:
            import torch
        except TimeoutError:
            print("arrived")
    """)
    variables = {"CXX": str(compiler), "RANKMEM_CACHE_DIR": str(workspace.folder)}
    assert workspace.record(*python(script), env=variables).stdout == "arrived\n"
    assert list(workspace.folder.glob("*.failed")) == []


def test_an_error_within_the_client_stays_there_though_a_handler_is_installed(workspace):
    result = workspace.record_script("""
        import itertools, signal
        import rankmem, torch

        class Broken(torch.Tensor):
            numbers = itertools.count()

            def __tensor_flatten__(self):
                raise TimeoutError(next(self.numbers))

        def on_signal(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, on_signal)
        model = torch.nn.Module()
        model.register_buffer("broken", torch.ones(1).as_subclass(Broken))
        for _ in range(100):
            rankmem.step()
    """)
    assert 1 <= result.stderr.count("TimeoutError") <= 16
    assert len(workspace.steps()) == 100
