"""An untraced step runs next to none of rankmem's code, and is as exact as a traced one."""

import itertools
import os
import pickle

from harness import TESTS, python

UNTRACED_STEP, TRACED_STEP = 5, 7  # as in programs/loops.py


def with_loads(workspace):
    return f"PYTHONPATH={TESTS}{os.pathsep}{workspace.environment['PYTHONPATH']}"


def events_of(workspace, run, step, device):
    """Each allocation and free of the step, with its category, its stack and its scopes."""
    flags = ["--format", "snapshot", "--step", step, "--device", device, "--output", "step.pickle"]
    workspace.rankmem("export", run, *flags)
    (trace,) = filter(
        None, pickle.loads((workspace.folder / "step.pickle").read_bytes())["device_traces"]
    )
    return [
        (event["action"], event["size"], event.get("category"), event.get("frames"))
        for event in trace
    ]


def test_a_traced_step_has_the_events_of_an_untraced_one(workspace, device):
    program = python(TESTS / "programs/loops.py", device.partition(":")[0])
    workspace.record("env", with_loads(workspace), *program)
    runs = {run["name"] for run in workspace.query("runs")["runs"]}
    assert runs >= {"accumulation", "fsdp2"}
    for run in runs:
        steps = workspace.steps(run, device=device)
        assert [step["traced"] for step in steps[4:]] == [False, False, False, True, False], run
        untraced, traced = (
            events_of(workspace, run, n, device) for n in (UNTRACED_STEP, TRACED_STEP)
        )
        assert untraced == traced, run

    # Of the three gradients that one line makes for a weight, the first becomes its `.grad`.
    events = events_of(workspace, "accumulation", UNTRACED_STEP, device)
    # The export begins with what the step before has left, up to the first free.
    events = itertools.dropwhile(lambda event: "free" not in event[0], events)
    in_backward = ("gradient", "autograd_detail")
    of_weights = [e[2] for e in events if e[:2] == ("alloc", 32 * 32 * 4) and e[2] in in_backward]
    assert of_weights == ["gradient"] * 2 + ["autograd_detail"] * 4


def test_a_steady_step_has_no_scan_and_no_callback_in_torch(workspace, device):
    script = workspace.script(f"""
        import collections, ctypes, sys
        import rankmem, torch
        from benchmarks.loads import LOADS, Trainer
        from reporting import report

        has_callbacks = ctypes.CDLL("libtorch_cpu.so")._ZN2at12hasCallbacksEv
        has_callbacks.restype = ctypes.c_bool
        calls = collections.Counter()

        def count(frame, event, _argument):
            if event == "call" and frame.f_globals.get("__package__") == "rankmem":
                calls[frame.f_code.co_qualname] += 1
            elif event == "call" and frame.f_code.co_name in ("forward", "backward", "step"):
                calls["with a callback"] += has_callbacks()

        def train(load):
            trainer, steps = Trainer(load, "{device.partition(":")[0]}"), []
            sys.setprofile(count)
            for _ in range(30):
                calls.clear()
                trainer.step()
                steps.append(dict(calls))
            sys.setprofile(None)
            return steps

        for load in sorted(LOADS.keys() - {{"many_modules", "compute_bound"}}):
            rankmem.start(run=load)
            report(**{{load: train(load)}})
            rankmem.stop()
    """)
    workspace.record("env", with_loads(workspace), *python(script))
    loads = workspace.report()
    assert loads.keys() >= {"transformer", "makes_modules", "fsdp2"}
    for load, steps in loads.items():
        traced, steady = steps[1], steps[5:]
        assert traced["RoleScanner.scan"] > 0, load
        assert traced["with a callback"] > 0, load
        assert sum(step.get("RoleScanner.scan", 0) for step in steady) == 0, load
        assert sum(step["with a callback"] for step in steady) == 0, load


def test_a_failure_in_an_untraced_backward_pass_knows_the_gradients_so_far(workspace, device):
    workspace.record_script(
        f"""
        import torch

        layers = (torch.nn.Linear(512, 512, bias=False) for _ in range(4))
        model = torch.nn.Sequential(*layers).to("{device}")
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(7):
            optimizer.zero_grad()
            values = model[0](torch.ones(2, 512, device="{device}"))
            size = 2**46 if step == 6 else 0
            values.register_hook(lambda gradient: gradient.new_empty(size).sum() + gradient)
            model[1:](values).sum().backward()
            optimizer.step()
        """,
        status=1,
    )
    last = workspace.query("steps", "test", "--step", 6, "--device", device)["steps"][0]
    assert not last["traced"]
    assert last["at_end"]["gradient"] == 3 * 512 * 512 * 4
