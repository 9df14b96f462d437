"""However long a program runs and whatever it makes, the probe's tables stop growing."""

import pytest

import forked
from harness import MIB, TESTS, line_of

PROGRAM = TESTS / "programs/generating.py"


@pytest.mark.parametrize(
    "habit",
    [
        "modules",
        "classes",
        "replaced_children",
        "replaced_buffers",
        "numbered_code",
        "random_files",
        "moving_lines",
        "traced_graphs",
        "autograd_functions",
        "annotations",
    ],
)
def test_what_is_made_in_every_step_stops_adding_sites_and_texts(workspace, habit):
    workspace.environment["RANKMEM_SCHEDULE"] = "active=1"  # operators add sites too
    forked.record(workspace, PROGRAM, habit)
    halfway, at_the_end = workspace.report()["sizes"]
    assert 0 < halfway == at_the_end

    # The rest of the program keeps its detail.
    site = workspace.query("peak", "test")["sites"][0]
    assert (site["bytes"], site["line"]) == (10**6, line_of(PROGRAM, "10**6"))


def test_beyond_the_limit_of_live_allocations_steps_are_marked_after_one_warning(workspace):
    result = workspace.record_script(
        """
        import rankmem, torch

        rankmem.step()
        many = torch._foreach_neg([torch.ones(1)] * 900_100)
        rankmem.step()
        large = torch.empty(2**24, dtype=torch.uint8)
        rankmem.step()
        del many
        rankmem.step()
        torch.empty(5, dtype=torch.uint8)
        rankmem.step()
        """,
        env={"RANKMEM_RING_KIB": "262144"},  # so that no event is lost on the way
    )
    assert result.stderr.count("limit of its memory") == 1
    steps = workspace.steps()
    assert [step["complete"] for step in steps] == [True, False, False, False, True]
    assert steps[2]["peak_bytes"] > 16 * MIB  # there was still room for the large one
    assert steps[4]["peak_bytes"] == 16 * MIB + 5
