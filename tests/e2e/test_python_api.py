import pytest

import rankmem
from harness import MIB, line_of, python


def test_start_step_and_stop_work_without_the_wrapper(workspace):
    aggregator = workspace.serve()
    script = workspace.script(f"""
        import rankmem, torch

        for run in ["first", "second"]:
            rankmem.start("{aggregator.address}", run, rank=2, world_size=4)
            for size in [1, 3, 2]:
                torch.empty(size * 2**20, dtype=torch.uint8)
                rankmem.step()
            rankmem.stop()
            torch.empty(99 * 2**20, dtype=torch.uint8)
    """)
    assert workspace.execute(*python(script)).stderr == ""
    for run in ("first", "second"):
        assert [step["peak_bytes"] for step in workspace.steps(run, rank=2)] == [
            MIB,
            3 * MIB,
            2 * MIB,
        ]
        assert workspace.query("compare", run)["missing_ranks"] == [0, 1, 3]
    assert workspace.query("peak", "first")["sites"][0]["line"] == line_of(script, "size * 2**20")


def test_after_the_first_call_of_step_optimizers_end_no_step(workspace):
    workspace.record_script("""
        import rankmem, torch

        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters())
        rankmem.step()
        for _ in range(2):
            for _ in range(3):
                model(torch.ones(4)).sum().backward()
                optimizer.step()
            rankmem.step()
    """)
    assert len(workspace.steps()) == 3


@pytest.mark.parametrize(
    "place", [{"rank": 1}, {"rank": 2, "world_size": 2}, {"rank": -1, "world_size": 2}]
)
def test_an_impossible_rank_is_refused(place):
    with pytest.raises(ValueError, match="rank < world_size"):
        rankmem.start(**place)
