"""The frameworks have the settings that advice names. tests/diagnose has those of `./dev test`."""

import dataclasses
import typing

import pytest

from advice import missing_code, parameters, unknown_names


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
    from torchtitan.components.optim import AdamW
    from torchtitan.distributed.activation_remat import FullActivationRematConfig
    from torchtitan.trainer import Trainer

    sections = typing.get_type_hints(Trainer.Config)
    owners = {
        name: parameters(each) for name, each in sections.items() if dataclasses.is_dataclass(each)
    }
    owners |= {each.__name__: {"Config", *parameters(each.Config)} for each in (AdamW, Trainer)}
    assert unknown_names("torchtitan", owners, [FullActivationRematConfig.__name__]) == []
