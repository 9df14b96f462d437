from harness import PROGRAMS, python

PARAMETER_BYTES = 4 * (64 * 256 + 256 + 256 * 8 + 8)


def test_the_data_parallel_example_is_recorded_on_both_ranks(workspace):
    result = workspace.record(*python("--no-python", PROGRAMS / "data_parallel", "store", ranks=2))

    assert len({line.split()[-1] for line in result.stdout.splitlines()}) == 1  # the same weights
    for rank, batch_size in enumerate([256, 1024]):
        steps = workspace.steps(rank=rank)
        assert len(steps) == 6
        assert not steps[-1]["traced"]
        at_peak, at_end = steps[-1]["at_peak"], steps[-1]["at_end"]
        assert (
            at_end["parameter"] == at_end["gradient"] == at_end["communication"] == PARAMETER_BYTES
        )
        assert at_end["optimizer_state"] == 2 * PARAMETER_BYTES
        assert at_peak["input"] == batch_size * 64 * 4
        assert at_peak["unknown"] == 0

    (outlier,) = workspace.query("compare", "test")["outliers"]
    assert outlier["rank"] == 1
    assert ["forward"] in [site["scopes"] for site in outlier["sites"]]
