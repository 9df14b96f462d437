"""Advice names the settings of the framework that runs the loop. See also tests/frameworks."""

import dataclasses

import pytest

import forked
from advice import missing_code, parameters, quoted_in, unknown_names
from diagnose.predictions import check_prediction, steady_peak
from harness import TESTS


@pytest.mark.parametrize("table", ["torch", "transformers", "accelerate", "lightning"])
def test_the_code_that_a_table_looks_for_exists(table):
    assert missing_code(table) == []


def test_transformers_has_the_settings_that_are_advised():
    import accelerate
    import torch
    import transformers
    from torch.distributed.fsdp import StateDictType

    arguments = transformers.TrainingArguments
    fields = {field.name: field for field in dataclasses.fields(arguments)}
    values = {
        *fields["train_sampling_strategy"].metadata["choices"],
        *(name.value for name in transformers.training_args.OptimizerNames),
        *StateDictType.__members__,
    }
    fsdp_keys = {"state_dict_type"} if "- state_dict_type (" in arguments.__doc__ else set()
    accumulation = {
        *parameters(transformers.trainer_pt_utils.AcceleratorConfig),
        *parameters(accelerate.utils.GradientAccumulationPlugin),
    }
    ddp = parameters(accelerate.DistributedDataParallelKwargs)
    loading = {"dtype", "torch", "bfloat16"}  # programs/wasteful.py builds a model with these.
    owners = {
        "TrainingArguments": {*fields, *values, *fsdp_keys, *accumulation},
        # test_settings.py in tests/frameworks runs the line that has the first three.
        "Trainer": {
            "trainer",
            "accelerator",
            "ddp_handler",
            *ddp,
            *dir(transformers.Trainer),
            *parameters(transformers.Trainer),
        },
        "PreTrainedModel": {*dir(transformers.PreTrainedModel), *loading},
        "AdamW": parameters(torch.optim.AdamW),
    }
    assert unknown_names("transformers", owners) == []


def test_accelerate_has_the_settings_that_are_advised():
    import accelerate
    from torch.distributed.fsdp import StateDictType

    classes = (
        accelerate.Accelerator,
        accelerate.DeepSpeedPlugin,
        accelerate.DistributedDataParallelKwargs,
        accelerate.FullyShardedDataParallelPlugin,
        accelerate.utils.GradientAccumulationPlugin,
    )
    owners = {each.__name__: parameters(each) for each in classes}
    owners["Accelerator"] |= set(dir(accelerate.Accelerator))
    assert unknown_names("accelerate", owners, StateDictType.__members__) == []


def test_lightning_has_the_settings_that_are_advised():
    import typing

    import lightning
    import torch
    from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy, StrategyRegistry

    formats = typing.get_args(FSDPStrategy.__init__.__annotations__["state_dict_type"])
    owners = {
        "Trainer": {
            *parameters(lightning.Trainer),
            *StrategyRegistry.available_strategies(),
            *dir(lightning.Trainer),
            *parameters(lightning.Trainer.predict),
        },
        lightning.pytorch.callbacks.BasePredictionWriter.__name__: (),
        "LightningModule": dir(lightning.LightningModule),
        # It passes the arguments that it does not know on to DDP.
        DDPStrategy.__name__: parameters(torch.nn.parallel.DistributedDataParallel),
        FSDPStrategy.__name__: {*parameters(FSDPStrategy), *formats},
    }
    assert unknown_names("lightning", owners) == []


def test_a_name_that_the_framework_lacks_is_noticed():
    assert "max_length" in unknown_names("trl", {"SFTConfig": set(), "DPOConfig": {"max_length"}})


def test_the_trainers_peak_falls_as_predicted_with_the_setting_that_is_advised(workspace):
    program = TESTS / "programs/hugging_face_trainer.py"
    forked.record(workspace, program)
    savings = workspace.query("diagnose", "test")["savings"]
    (advice,) = (each["advice"] for each in savings if each["kind"] == "activation_checkpointing")
    setting = quoted_in(advice)[0]
    assert setting == "gradient_checkpointing=True"
    assert "torch.utils.checkpoint" not in advice

    forked.record(workspace, program, "--set", setting, run="fixed")
    check_prediction(workspace, "activation_checkpointing")
    assert steady_peak(workspace, "fixed") < 0.7 * steady_peak(workspace, "test")
    assert "checkpointing" not in str(workspace.query("diagnose", "fixed"))
