"""The frameworks have the settings that advice names. tests/diagnose has those of `./dev test`."""

import dataclasses
import typing

import pytest

from advice import missing_code, parameters, quoted_in, unknown_names
from harness import TESTS, python

TRAINER = TESTS / "programs/hugging_face_trainer.py"


@pytest.mark.parametrize("table", ["trl", "deepspeed", "megatron", "torchtitan"])
def test_the_code_that_a_table_looks_for_exists(table):
    assert missing_code(table) == []


def test_trl_has_the_settings_that_are_advised():
    import trl

    owners = {
        name: parameters(getattr(trl, name)) for name in ("SFTConfig", "DPOConfig", "GRPOConfig")
    }
    assert unknown_names("trl", owners) == []


def test_deepspeed_has_the_settings_that_are_advised():
    from deepspeed.runtime import config
    from deepspeed.runtime.zero.config import ZERO_OPTIMIZATION, DeepSpeedZeroConfig
    from deepspeed.runtime.zero.offload_config import (
        DeepSpeedZeroOffloadOptimizerConfig,
        OffloadDeviceEnum,
    )

    owners = {
        ZERO_OPTIMIZATION: DeepSpeedZeroConfig.model_fields,
        "offload_optimizer": {
            *DeepSpeedZeroOffloadOptimizerConfig.model_fields,
            *(device.value for device in OffloadDeviceEnum),
        },
    }
    assert "offload_optimizer" in DeepSpeedZeroConfig.model_fields
    keys = [key for name, key in vars(config).items() if name.isupper() and isinstance(key, str)]
    assert unknown_names("deepspeed", owners, keys) == []


def test_megatron_has_the_settings_that_are_advised(monkeypatch):
    monkeypatch.setattr("torch.jit.script", None, raising=False)  # see programs/megatron_gpt.py
    from megatron.core.distributed import DistributedDataParallelConfig
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
    from megatron.core.parallel_state import initialize_model_parallel
    from megatron.core.pipeline_parallel.schedules import forward_backward_no_pipelining
    from megatron.core.transformer import TransformerConfig

    named = (
        DistributedDataParallelConfig,
        OptimizerConfig,
        TransformerConfig,
        get_megatron_optimizer,
        initialize_model_parallel,
    )
    owners = {each.__name__: parameters(each) for each in named}
    # test_megatron.py trains with these two values.
    anywhere = {"full", "uniform", *parameters(forward_backward_no_pipelining)}
    assert unknown_names("megatron", owners, anywhere) == []


def test_torchtitan_has_the_settings_that_are_advised():
    from torchtitan.components.loss import ChunkedLossWrapper
    from torchtitan.components.optim import AdamW
    from torchtitan.distributed.activation_remat import FullActivationRematConfig
    from torchtitan.trainer import Trainer

    sections = typing.get_type_hints(Trainer.Config)
    owners = {
        name: parameters(each) for name, each in sections.items() if dataclasses.is_dataclass(each)
    }
    owners |= {each.__name__: {"Config", *parameters(each.Config)} for each in (AdamW, Trainer)}
    values = [FullActivationRematConfig.__name__, ChunkedLossWrapper.__name__]
    assert unknown_names("torchtitan", owners, values) == []


def follow_the_trainers_advice(workspace, kind, *flags, ranks=None):
    """Trains again with the first setting that a finding names. Returns the finding."""
    workspace.record(*python(TRAINER, *flags, ranks=ranks), status=None)
    diagnosis = workspace.query("diagnose", "test")
    (finding,) = (f for f in diagnosis["problems"] + diagnosis["savings"] if f["kind"] == kind)
    setting = quoted_in(finding["advice"])[0]
    how = "--statement" if setting.startswith("trainer.") else "--set"
    workspace.record(*python(TRAINER, *flags, how, setting, ranks=ranks), run="fixed")
    after = workspace.query("diagnose", "fixed")
    assert after["problems"] == []
    assert kind not in [saving["kind"] for saving in after["savings"]]
    return finding


@pytest.mark.parametrize(
    ("kind", "ranks", "optimizer"),
    [
        ("optimizer_peak", 1, "adamw_torch"),
        ("duplicate_gradient_buckets", 2, "adamw_torch_fused"),
        ("replicated_optimizer_state", 2, "adamw_torch_fused"),
    ],
)
def test_the_trainers_peak_falls_with_the_setting(workspace, kind, ranks, optimizer):
    workspace.simulate(ranks)
    flags = ("--width=1024", "--length=16", f"--set=optim='{optimizer}'")
    saving = follow_the_trainers_advice(workspace, kind, *flags, ranks=ranks)
    before, after = (
        workspace.steps(run, 0, "cuda:0")[-1]["peak_bytes"] for run in ("test", "fixed")
    )
    assert before - after >= 0.9 * saving["bytes"]


def test_an_evaluation_that_fills_the_gpu_fits_with_the_setting(workspace):
    # The GPU has 200 MiB beside its context, and the logits of 1,024 samples take 256 MiB.
    workspace.simulate(1, "--gpu-memory=720MiB")
    failure = follow_the_trainers_advice(workspace, "out_of_memory", "--evaluate=1024")
    assert "`eval_accumulation_steps=1`" in failure["advice"]
