"""Holds the saving that is predicted for run `test` against what run `fixed` really saves."""


def steady_peak(workspace, run):
    steps = workspace.query("steps", run, "--device", "cpu")["steps"]
    return max(step["peak_bytes"] for step in steps if step["step"] >= 2 and step["finished"])


def check_prediction(workspace, kind):
    diagnosis = workspace.query("diagnose", "test")
    (saving,) = (saving for saving in diagnosis["savings"] if saving["kind"] == kind)
    before = steady_peak(workspace, "test")
    saved = before - steady_peak(workspace, "fixed")
    print(f"{kind}: predicted {saving['bytes']}, saved {saved}, of {before}")
    assert abs(saving["bytes"] - saved) <= max(0.1 * saved, 0.01 * before)
    assert diagnosis["problems"] == []
    again = workspace.query("diagnose", "fixed")["savings"]
    assert (kind, saving["module"]) not in [(other["kind"], other["module"]) for other in again]
    return saving
