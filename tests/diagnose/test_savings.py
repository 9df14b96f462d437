"""Each prediction against the real saving, on models that are less tidy than the gallery's."""

import pytest

import forked
from diagnose.predictions import check_prediction
from harness import TESTS

PROGRAM = TESTS / "programs/advised.py"
BLOCKS = {"accumulated": "layers.*", "transformer": "layers.*", "gpt2": "transformer.h.*", "resnet": "*.*"}


@pytest.mark.parametrize("model", BLOCKS)
@pytest.mark.parametrize(
    "kind",
    [
        "duplicate_gradient_buckets",
        "optimizer_peak",
        "replicated_optimizer_state",
        "activation_checkpointing",
    ],
)
def test_the_prediction_is_within_a_tenth_of_the_real_saving(workspace, model, kind):
    ranks = 2 if kind == "replicated_optimizer_state" else 1
    forked.record(workspace, PROGRAM, model, kind, ranks=ranks)
    forked.record(workspace, PROGRAM, model, kind, BLOCKS[model], ranks=ranks, run="fixed")
    saving = check_prediction(workspace, kind)
    assert saving["module"] == (BLOCKS[model] if kind == "activation_checkpointing" else "")
