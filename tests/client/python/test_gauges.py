"""What the client makes of torch's answers about pinned memory and NCCL, which need a GPU."""

from types import SimpleNamespace as Fake

import pytest
import torch

from rankmem._gauges import communicators, pinned_bytes


def backend(handle, parent=None, split_share=-(2**31)):
    options = Fake(split_from=parent, config=Fake(split_share=split_share))
    return Fake(_comm_ptr=lambda: handle, options=options)


def test_pinned_memory_includes_the_cache_under_either_of_its_names():
    assert pinned_bytes({"allocated_bytes": {"current": 1}, "reserved_bytes": {"current": 8}}) == 8
    assert pinned_bytes({"active_bytes": {"current": 1}, "allocated_bytes": {"current": 8}}) == 8
    assert pinned_bytes({}) is None


def test_a_split_communicator_names_its_parent_only_if_they_share(monkeypatch):
    world = backend(10)
    backends = [world, backend(20, world), backend(30, world, split_share=1), backend(0), object()]
    assert communicators(backends) == [(10, 0), (20, 0), (30, 10)]
    monkeypatch.setenv("NCCL_COMM_SPLIT_SHARE_RESOURCES", "1")
    assert communicators(backends) == [(10, 0), (20, 10), (30, 10)]


def test_torch_has_the_names_that_the_fakes_have():
    real = getattr(torch.distributed, "ProcessGroupNCCL", None)
    if real is None:
        pytest.skip("this torch has no NCCL")
    assert hasattr(real, "_comm_ptr")
    assert hasattr(real.Options, "split_from")
    assert hasattr(real.Options().config, "split_share")
