import itertools
import json

from harness import python

# The profiler misses the frees of what is older than it, so it runs from the first tensor on.
SCRIPT = """
    import torch
    from torch import nn

    with torch.profiler.profile(profile_memory=True) as profiler:
        model = nn.Sequential(nn.Conv1d(4, 32, 3), nn.GELU(), nn.Flatten(), nn.Linear(32 * 30, 10))
        optimizer = torch.optim.Adam(model.parameters())
        for batch_size in [8, 64, 3, 200, 17, 96, 1, 128]:
            optimizer.zero_grad()
            model(torch.randn(batch_size, 4, 32)).square().mean().backward()
            optimizer.step()
            with torch.profiler.record_function("end of step"):
                pass
    profiler.export_chrome_trace("trace.json")
"""


def peaks_by_running_sum(trace):
    events = [e for e in trace["traceEvents"] if e.get("name") in ("[memory]", "end of step")]
    events.sort(key=lambda event: event["ts"])
    totals = itertools.accumulate(event.get("args", {}).get("Bytes", 0) for event in events)
    peaks = [0]
    for event, total in zip(events, totals, strict=True):
        if event["name"] == "end of step":
            peaks.append(0)
        peaks[-1] = max(peaks[-1], total)
    return peaks[:-1]


def test_each_steps_peak_equals_the_running_sum_of_the_profilers_events(workspace):
    workspace.record(*python(workspace.script(SCRIPT)))
    expected = peaks_by_running_sum(json.loads((workspace.folder / "trace.json").read_text()))
    assert len(set(expected)) > 4
    assert [step["peak_bytes"] for step in workspace.steps()] == expected
