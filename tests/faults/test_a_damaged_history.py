"""A real job goes on beside damaged rows of its aggregator's history."""

from faults.jobs import Job, figures
from harness import reserve_address, wait_for


def test_a_damaged_state_costs_its_rank_a_few_marked_steps_and_another_run_nothing(workspace):
    address = reserve_address()
    aggregator = workspace.serve(listen=address)
    job = Job(workspace, address)
    job.wait_for_more(20)
    aggregator.process.kill()
    aggregator.process.wait()
    workspace.change_store("UPDATE streams SET state = x'00'")

    aggregator = workspace.serve(listen=address)
    (workspace.folder / "file.json").write_text("[[1, 2, 64, 0]]")
    workspace.rankmem("import", "file.json", "--run", "other", "--aggregator", address)
    job.wait_for_more(200)
    job.finish()

    assert "the saved state is damaged" in aggregator.log.read_text()
    stored, calm = figures(workspace, job.run), job.undisturbed()
    assert list(stored) == list(calm)
    exact = [step for step in stored if stored[step]["complete"]]
    assert exact[-1] == job.steps - 1
    assert len(exact) < job.steps
    assert [stored[step]["peak_bytes"] for step in exact] == [
        calm[step]["peak_bytes"] for step in exact
    ]
    assert "were lost" in workspace.query("steps", job.run)["notices"]["missing_steps"]
    assert workspace.query("peak", "other")["step"]["peak_bytes"] == 64


def test_a_failing_diagnosis_is_logged_once_and_exported_until_it_works_again(workspace):
    aggregator = workspace.aggregator
    job = Job(workspace, aggregator.address)
    failing = f'rankmem_diagnosis_failing{{run="{job.run}"}}'
    wait_for(lambda: "rankmem_problems{" in aggregator.scrape())

    workspace.change_store("UPDATE sites SET parent = parent + 1000000 WHERE id = 1")
    wait_for(lambda: f"{failing} 1" in aggregator.scrape())
    assert "rankmem_problems{" not in aggregator.scrape()
    job.finish()

    workspace.change_store("UPDATE sites SET parent = parent - 1000000 WHERE id = 1")
    wait_for(lambda: f"{failing} 0" in aggregator.scrape())
    assert "rankmem_problems{" in aggregator.scrape()
    (line,) = (line for line in aggregator.log.read_text().splitlines() if "diagnose" in line)
    assert "damaged" in line
