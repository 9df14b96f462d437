"""The pipelines of third-party frameworks have one peer group for each stage."""

from harness import TESTS, python

PROGRAMS = TESTS / "frameworks/programs"


def layout_of(workspace):
    """Returns each group's name, ranks and microbatches in flight, if the run is healthy."""
    assert workspace.query("diagnose", "test")["problems"] == []
    return [
        (group["name"], group["ranks"], group["microbatches_in_flight"])
        for group in workspace.query("compare", "test")["peer_groups"]
    ]


def test_megatrons_middle_stages_are_apart_although_their_layers_have_the_same_names(workspace):
    workspace.simulate(4)
    workspace.record(*python(PROGRAMS / "megatron_gpt.py", "--stages=4", "--steps=8", ranks=4))
    assert layout_of(workspace) == [(f"stage{rank}", [rank], 4 - rank) for rank in range(4)]


def test_torchtitans_interleaved_stages_have_their_shards_as_peers(workspace):
    workspace.simulate(4, "--gpu", "A100-80")
    flags = ["--stages=2", "--schedule=Interleaved1F1B", "--steps=8"]
    workspace.record(*python(PROGRAMS / "torchtitan_llama.py", *flags, ranks=4))
    assert layout_of(workspace) == [("stage0+2", [0, 1], 5), ("stage1+3", [2, 3], 3)]


def test_deepspeeds_stages_are_apart(workspace):
    command = python(PROGRAMS / "deepspeed_pipeline.py", ranks=3)
    workspace.record(*command, env={"DS_ACCELERATOR": "cpu"})
    assert layout_of(workspace) == [(f"stage{rank}", [rank], 3 - rank) for rank in range(3)]
