import gc
import linecache
import re
import sys
import threading
import weakref

import pytest
import torch
from torch import nn

import rankmem
from rankmem._memory import Outcome


def take(size):
    return torch.empty(size, dtype=torch.uint8)


def test_gives_all_allocations_those_that_remain_and_the_peak():
    with rankmem.record() as memory:
        kept = take(100)
        take(1000)
        more = take(50)
    assert [a.bytes for a in memory.allocations] == [100, 1000, 50]
    assert [a.bytes for a in memory.remaining] == [len(kept), len(more)]
    assert [a.bytes for a in memory.at_peak] == [100, 1000]
    assert memory.peak_bytes == 1100


def test_older_memory_does_not_count_even_when_it_is_freed():
    old = take(5000)
    with rankmem.record() as memory:
        del old
        take(10)
    assert memory.peak_bytes == 10
    assert memory.remaining == []


def test_an_allocation_is_named_by_its_python_and_operator_path():
    with rankmem.record() as memory, torch.profiler.record_function("scope"):
        torch.ones(3)
        line = sys._getframe().f_lineno - 1
    (allocation,) = memory.allocations
    assert allocation.name == f"{sys._getframe().f_code.co_name} > scope > aten::ones > aten::empty"
    assert (allocation.file, allocation.line, allocation.op) == (__file__, line, "aten::ones")


@pytest.mark.parametrize("made_inside", [False, True])
def test_backward_points_to_the_forward_module(made_inside):
    def build():
        return nn.Sequential(nn.Linear(8, 16, bias=False), nn.ReLU(), nn.Linear(16, 1, bias=False))

    model = None if made_inside else build()
    with rankmem.record() as memory:
        model = model or build()
        model(torch.ones(4, 8)).sum().backward()
    gradients = memory.remaining.filter("Backward")
    assert [(a.module, a.bytes) for a in gradients] == [("2", 16 * 4), ("0", 8 * 16 * 4)]


def test_filters_combine():
    with rankmem.record() as memory:
        take(10), take(2000), torch.zeros(1000)
    assert memory.allocations.filter("take").bytes == 2010
    assert memory.allocations.filter("take", min_bytes=11, device="cpu").bytes == 2000
    assert memory.allocations.filter(device="cuda") == []


def test_blocks_nest_and_see_other_threads():
    with rankmem.record() as outer:
        take(1)
        with rankmem.record() as inner:
            thread = threading.Thread(target=take, args=[20])
            thread.start()
            thread.join()
        take(300)
    assert (inner.allocations.bytes, outer.allocations.bytes) == (20, 321)


def test_an_exception_keeps_what_was_recorded():
    memories = []

    def fail():
        with rankmem.record() as memory:
            memories.append(memory)
            take(7)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert memories[0].peak_bytes == 7


def test_asking_too_early_is_an_error_and_not_a_zero():
    with rankmem.record() as memory, pytest.raises(RuntimeError, match="only after"):
        print(memory.peak_bytes)


def test_the_report_names_sizes_and_lines():
    with rankmem.record() as memory:
        for _ in range(3):
            take(2048)
    assert "Allocated: 6.0 KiB in 3\nAt the peak: 2.0 KiB" in str(memory)
    assert f"{__file__}:{take.__code__.co_firstlineno + 1}" in str(memory)


def test_no_module_or_tensor_is_kept_alive_or_weakly_referenced():
    with rankmem.record():
        model = nn.Linear(4, 4)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        with rankmem.record():  # scans
            torch.utils.swap_tensors(model.weight, nn.Parameter(torch.ones(4, 4)))
        references = [weakref.ref(model), weakref.ref(optimizer), weakref.ref(model.bias)]
        del model, optimizer
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


def test_the_peak_is_the_gpus_where_there_are_any():
    sizes = [(900, "cpu"), (10, "cuda:0"), (20, "cuda:1"), (5, "cuda:0")]
    allocations = [rankmem.Allocation(size, device, (), "", 0, True) for size, device in sizes]
    memory = rankmem.Memory()
    memory._outcome = Outcome(rankmem.Allocations(allocations), [0, 1, 2, 0, 2, 3, 1, 3])
    assert memory.peak_bytes == 30
    assert [memory.at_peak_on(device).bytes for device in ("cpu", "cuda:0")] == [900, 15]


def test_the_largest_tensors_have_their_shapes_types_and_whole_stacks():
    blocks = nn.Sequential(*(nn.Linear(8, 8, dtype=torch.bfloat16) for _ in range(4)))
    model = nn.ModuleDict({"blocks": blocks})
    with rankmem.record() as memory:
        scalar = torch.ones((), dtype=torch.int64)
        output = model["blocks"](torch.ones(100, 8, dtype=torch.bfloat16))
        wide = torch.zeros(3, 1000)
    largest, second = memory.remaining.largest(2)
    assert (largest.dtype, largest.shape) == ("float32", wide.shape)
    assert (second.dtype, second.shape) == ("bfloat16", output.shape)
    assert (memory.allocations[0].dtype, memory.allocations[0].shape) == ("int64", scalar.shape)
    assert memory.remaining.filter("blocks.2")[0].stack[-1].file.endswith("modules/linear.py")
    assert re.search(r"in 4 +on cpu +bfloat16\[100, 8\] .* blocks\.\* >", memory.remaining.report())


def test_a_librarys_model_has_its_own_line_beside_the_users():
    from torchvision.models import resnet

    block = resnet.BasicBlock(4, 4)
    with rankmem.record() as memory:
        block(torch.ones(1, 4, 8, 8))
    assert memory.allocations[0].library_frame is None
    output = memory.allocations.filter("conv2 >")[0]
    assert (output.file, output.library_frame.file) == (__file__, resnet.__file__)
    assert "self.conv2(" in linecache.getline(resnet.__file__, output.library_frame.line)
