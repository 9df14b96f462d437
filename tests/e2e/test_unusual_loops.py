"""Programs that are right, but not the textbook loop."""

import textwrap

from harness import MIB, python

SET_UP = """
import subprocess, sys
import rankmem, torch

model = torch.nn.Linear(512, 512, bias=False)
optimizer = torch.optim.SGD(model.parameters())

def train(batch=None):
    optimizer.zero_grad()
    model(torch.ones(512, 512) if batch is None else batch).square().sum().backward()
    optimizer.step()
"""


def record(workspace, source, *arguments, **options):
    script = workspace.script(SET_UP + textwrap.dedent(source))
    return workspace.record(*python(script, *arguments), **options).stderr


def test_a_call_of_step_right_after_the_optimizer_adds_no_step(workspace):
    record(
        workspace,
        """
        for _ in range(4):
            train()
            rankmem.step()
    """,
    )
    assert [step["at_end"]["gradient"] for step in workspace.steps()] == [MIB] * 4


def test_an_adversarial_input_is_no_parameter_but_a_prompt_that_is_tuned_by_hand_is(workspace):
    record(
        workspace,
        """
        prompt = torch.ones(2, 512, requires_grad=True)
        for _ in range(6):
            batch = torch.randn(512, 512).requires_grad_()
            (model(batch).sum() + model(prompt).sum()).backward()
            with torch.no_grad():
                batch += 0.1 * batch.grad.sign()
                prompt -= 0.1 * prompt.grad
            train(batch.detach())
    """,
    )
    at_end = workspace.steps()[-1]["at_end"]
    assert (at_end["parameter"], at_end["input"]) == (MIB + 2 * 512 * 4, MIB)


def test_a_moving_average_of_the_weights_is_no_activation(workspace):
    record(
        workspace,
        """
        in_place, replaced = model.weight.detach().clone(), model.weight.detach().clone()
        for _ in range(6):
            train()
            with torch.no_grad():
                in_place.sub_(0.1 * (in_place - model.weight))
                replaced = 0.9 * replaced + 0.1 * model.weight
    """,
    )
    at_end = workspace.steps()[-1]["at_end"]
    assert (at_end["activation"], at_end["unknown"]) == (0, 2 * MIB)


def test_a_ranks_helper_is_a_run_of_its_own(workspace):
    summary = record(
        workspace,
        """
        for _ in range(1 if "helper" in sys.argv else 3):
            train()
        if "helper" not in sys.argv:
            subprocess.run([sys.executable, __file__, "helper"], check=True)
    """,
    )
    runs = workspace.query("runs")["runs"]
    assert {run["name"]: (run["attempt"], run["steps"]) for run in runs} == {
        "test": (0, 3),
        "test/helper": (0, 1),
    }
    assert "run 'test' had 1 rank and 3 steps" in summary
    assert "'test/helper'" in summary


def test_running_out_of_memory_below_the_highest_peak_is_reported_and_fails_a_diff(workspace):
    source = """
        for _ in range(3):
            train()
        torch.empty(2**48 * len(sys.argv[1:]), dtype=torch.uint8)
    """
    record(workspace, source, run="healthy")
    assert "failed to allocate 262144.00 GiB on cpu in step 3" in record(
        workspace, source, "fail", status=1
    )
    assert (
        "ran out of memory"
        in workspace.rankmem("diff", "healthy", "test", "--fail-above", "5%", status=1).stderr
    )
