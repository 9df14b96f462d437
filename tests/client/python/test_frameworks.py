import types
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from rankmem import frameworks
from rankmem._registry import Registry


def path_of(layer, model):
    registry = Registry()
    registry.modules.add(model)
    return dict(registry.trees()[0])[layer]


@pytest.mark.parametrize("wrap", [nn.DataParallel, checkpoint_wrapper])
def test_a_wrapper_leaves_no_trace_in_a_path(wrap):
    layer = nn.ReLU()
    assert path_of(layer, nn.ModuleDict({"block": wrap(nn.Sequential(layer))})) == "block.0"


def test_the_users_own_child_named_module_stays_in_the_path():
    layer = nn.ReLU()
    assert path_of(layer, nn.ModuleDict({"module": nn.Sequential(layer)})) == "module.0"


def test_only_a_wrapper_subclass_has_inner_tensors():
    from torch.testing._internal.two_tensor import TwoTensor

    a, b = torch.ones(1), torch.ones(1)
    assert [id(part) for part in frameworks.inner_tensors(TwoTensor(a, b))] == [id(a), id(b)]
    assert frameworks.inner_tensors(nn.Parameter(a)) is None


def test_a_wrapper_subclass_need_not_name_its_inner_tensors():
    from torch.testing._internal.logging_tensor import LoggingTensor

    wrapper = LoggingTensor(torch.ones(1))
    assert [id(part) for part in frameworks.inner_tensors(wrapper)] == [id(wrapper.elem)]


def test_a_framework_of_an_unknown_version_keeps_what_it_has_found():
    names = {"__module__": "deepspeed.runtime.engine"}
    engine = type("DeepSpeedEngine", (nn.Linear,), names)(1, 1, bias=False)
    engine.weight.ds_tensor = torch.ones(1)
    engine.optimizer = types.SimpleNamespace(fp32_partitioned_groups_flat=None)
    assert [held.tensor for held in frameworks.held_tensors(engine)] == [engine.weight.ds_tensor]


def test_every_file_of_the_folder_is_listed():
    files = Path(frameworks.__file__).parent.glob("[!_]*.py")
    assert sorted(file.stem for file in files) == sorted(frameworks._FILES)
