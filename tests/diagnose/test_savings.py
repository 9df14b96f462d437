"""Each prediction against the real saving, on models that are less tidy than the gallery's."""

import pytest

import forked
from diagnose.predictions import check_prediction, steady_peak
from harness import TESTS

PROGRAM = TESTS / "programs/advised.py"
BLOCKS = {
    "accumulated": "layers.*",
    "transformer": "layers.*",
    "gpt2": "transformer.h.*",
    "resnet": "*.*",
}
KINDS = [
    "duplicate_gradient_buckets",
    "optimizer_peak",
    "replicated_optimizer_state",
    "activation_checkpointing",
]
# The peak is in the second batch's forward pass, where the first one's gradients are not yet views.
USELESS = [("accumulated", "duplicate_gradient_buckets"), ("accumulated", "optimizer_peak")]
USEFUL = [(model, kind) for model in BLOCKS for kind in KINDS if (model, kind) not in USELESS]


def record_both(workspace, model, kind):
    ranks = 2 if kind == "replicated_optimizer_state" else 1
    forked.record(workspace, PROGRAM, model, kind, ranks=ranks)
    forked.record(workspace, PROGRAM, model, kind, BLOCKS[model], ranks=ranks, run="fixed")


@pytest.mark.parametrize(("model", "kind"), USELESS)
def test_advice_that_would_save_nothing_is_not_given(workspace, model, kind):
    record_both(workspace, model, kind)
    assert steady_peak(workspace, "fixed") == steady_peak(workspace, "test")
    assert kind not in [saving["kind"] for saving in workspace.query("diagnose", "test")["savings"]]


@pytest.mark.parametrize(("model", "kind"), USEFUL)
def test_the_prediction_is_within_a_tenth_of_the_real_saving(workspace, model, kind):
    record_both(workspace, model, kind)
    saving = check_prediction(workspace, kind)
    assert saving["module"] == (BLOCKS[model] if kind == "activation_checkpointing" else "")
    assert sum(site["bytes"] for site in saving["sites"]) <= steady_peak(workspace, "test")


def test_sharding_is_still_advised_once_gradients_are_views_of_the_buckets(workspace):
    forked.record(
        workspace, PROGRAM, "transformer", "duplicate_gradient_buckets", "follow", ranks=2
    )
    kinds = [saving["kind"] for saving in workspace.query("diagnose", "test")["savings"]]
    assert "replicated_optimizer_state" in kinds
