import pytest
import torch

import rankmem
from harness import EXECUTABLE, python, wait_for

FIRST_STEPS = {0, 1, 2}  # always traced

SCHEDULES = [
    {"wait": 2, "warmup": 1, "active": 2},
    {"skip_first": 7, "wait": 3, "warmup": 1, "active": 1, "repeat": 2},
    {"skip_first": 5, "wait": 4, "warmup": 2, "active": 3, "repeat": 2, "skip_first_wait": 1},
]

LOOP = """
    import torch

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        optimizer.zero_grad()
        model(torch.ones(4)).sum().backward()
        optimizer.step()
"""


def traced_steps(workspace, run="test"):
    return {step["step"] for step in workspace.steps(run) if step["traced"]}


def recorded_by_torch(schedule):
    action_at = torch.profiler.schedule(**schedule)
    return {step for step in range(30) if action_at(step).name.startswith("RECORD")}


def test_a_schedule_in_the_arguments_means_what_torchs_does(workspace):
    aggregator = workspace.serve()
    script = workspace.script(f"""
        import rankmem, torch

        for number, schedule in enumerate({SCHEDULES}):
            schedule = rankmem.Schedule(**schedule)
            rankmem.start("{aggregator.address}", str(number), schedule=schedule)
            for _ in range(30):
                torch.ones(1)
                rankmem.step()
            rankmem.stop()
    """)
    workspace.execute(*python(script))
    for number, schedule in enumerate(SCHEDULES):
        assert traced_steps(workspace, number) == FIRST_STEPS | recorded_by_torch(schedule)


def test_a_schedule_in_the_environment_does_too_and_an_exception_keeps_the_trace(workspace):
    schedule = SCHEDULES[0]
    setting = {"RANKMEM_SCHEDULE": ",".join(f"{name}={value}" for name, value in schedule.items())}
    ending = """
    for _ in range(29):
        step()
    model(torch.ones(5))
    """
    assert "RuntimeError" in workspace.record_script(LOOP + ending, env=setting, status=1).stderr
    assert traced_steps(workspace) == FIRST_STEPS | recorded_by_torch(schedule) - {29}
    assert "aten::linear" in workspace.rankmem("tree", "test", "--step", 29).stdout


@pytest.mark.parametrize("text", ["wait=-1", "active=0", "pause=3", "wait"])
def test_a_bad_schedule_is_named(text):
    with pytest.raises(ValueError, match=text.partition("=")[0]):
        rankmem.Schedule.parse(text)


def test_a_live_job_traces_as_many_steps_as_it_is_asked_to(workspace):
    ending = """
    import select, sys
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        step()
    """
    job = workspace.start(
        EXECUTABLE, "run", "--run", "test", "--", *python(workspace.script(LOOP + ending))
    )
    wait_for(
        lambda: (
            '"finished": true'
            in workspace.rankmem("steps", "test", "--step", 5, "--json", status=None).stdout
        )
    )

    answer = workspace.query("trace", "test", "--steps", 3)
    first = min(wait_for(lambda: traced_steps(workspace) - FIRST_STEPS))
    wait_for(lambda: len(workspace.steps()) > first + 10)
    job.communicate("\n")

    assert (answer["ranks"], answer["steps"]) == (1, 3)
    assert first >= answer["earliest_step"]
    assert traced_steps(workspace) == FIRST_STEPS | {first, first + 1, first + 2}
    assert "only a live job" in workspace.rankmem("trace", "test", status=1).stderr
