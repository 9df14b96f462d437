"""A GPU fills up within one step, with tensors that the step does not need."""

import textwrap

import pytest

from harness import MIB, python

ROOM_MIB = 2048
SIMULATED_CONTEXT_MIB = 520

HOLDING_TOO_MUCH = """
    import sys, torch
    from torch import nn

    layers = (nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(6))
    model = nn.Sequential(*layers).cuda()

    def forward(rows):
        return model(torch.ones(rows, 1024, device="cuda"))

    if sys.argv[1] != "kept_activations":
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(4):
            forward(512).mean().backward()
            optimizer.step()
    if sys.argv[1] == "held_attempt":
        try:
            forward(65_536).mean().backward()
        except torch.OutOfMemoryError:
            forward(16_384).mean().backward()
    with torch.set_grad_enabled(sys.argv[1] != "collected_outputs"):
        outputs = [forward(2048) for _ in range(1000)]
"""


@pytest.mark.parametrize(
    "cause", ["evaluation_graphs", "collected_outputs", "held_attempt", "kept_activations"]
)
def test_what_one_step_holds_for_no_purpose_is_the_cause_of_its_failure(workspace, gpus, cause):
    source = textwrap.dedent(HOLDING_TOO_MUCH)
    if workspace.run_flags:
        workspace.simulate(gpus, "--gpu-memory", f"{ROOM_MIB + SIMULATED_CONTEXT_MIB}MiB")
    else:
        fraction = f"{ROOM_MIB * MIB} / torch.cuda.mem_get_info()[1]"
        source = f"import torch; torch.cuda.set_per_process_memory_fraction({fraction})\n{source}"
    workspace.record(*python(workspace.script(source), cause), status=1)
    failure, held = workspace.query("diagnose", "test")["problems"]
    assert (failure["kind"], failure["cause"], held["cause"]) == ("out_of_memory", "leak", cause)
    assert failure["sites"][0]["line"] == held["sites"][0]["line"]
    assert held["bytes"] > ROOM_MIB * MIB / 2
