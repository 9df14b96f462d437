"""Who made the memory, and when: sites, modules, operators, phases, scopes and the tree."""

import pytest

from harness import MIB, line_of, python

SCRIPT = """
    import threading
    import torch
    from torch import nn
    from torch.profiler import record_function
    from torch.utils._pytree import tree_map

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            torch.empty(111, dtype=torch.uint8)
            return super().__torch_function__(function, types, args, kwargs)

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return function(*tree_map(lambda a: getattr(a, "inner", a), args))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp = nn.Linear(256, 256, bias=False)

        def forward(self, x):
            x = self.mlp(x)  # the product
            return x.sin()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.h = nn.ModuleList([Block(), Block()])

        def forward(self, x):
            with record_function("my encoder"):
                return self.h[1](self.h[0](x))

    def elsewhere():
        torch.ones(555, dtype=torch.uint8)

    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    loader = torch.utils.data.DataLoader(range(6), collate_fn=lambda _: torch.ones(1024, 256))
    never_closed = []
    for batch in loader:
        optimizer.zero_grad()
        model(batch).sum().backward()
        never_closed.append(record_function("never closed").__enter__())
        torch.ones(3).as_subclass(Spy).cos()
        Wrapper(torch.ones(83)).exp()
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        optimizer.step()
"""
WEIGHT = 256 * 256 * 4


@pytest.fixture(scope="module")
def job(shared_workspace):
    shared_workspace.source = shared_workspace.script(SCRIPT)
    shared_workspace.record(*python(shared_workspace.source))
    return shared_workspace


def paths(job, *flags, step=2):
    """Each node of a step's tree, with the names that lead to it."""
    names = []
    for node in job.query("tree", "test", "--rank", 0, "--step", step, *flags)["nodes"]:
        names[node["depth"] :] = [node["name"]]
        yield list(names), node


def path_to(job, size):
    (path,) = (
        path
        for path, node in paths(job)
        if "allocation" in node and node["allocated_bytes"] == size
    )
    return path[:-1]


def test_modules_have_their_paths_and_own_their_weights_and_state(job):
    modules = {
        m["name"]: m["categories"]
        for m in job.query("peak", "test", "--step", 5, "--by", "module")["modules"]
    }
    first = modules["h.0.mlp"]
    assert (first["parameter"], first["optimizer_state"], first["activation"]) == (
        WEIGHT,
        WEIGHT,
        MIB,
    )
    assert modules["h.0"]["activation"] == MIB


def test_operators_are_known_on_a_step_that_was_not_traced(job):
    peak = job.query("peak", "test", "--step", 5, "--by", "op")
    assert not peak["step"]["traced"]
    ops = {op["name"]: op["categories"] for op in peak["ops"]}
    assert ops["aten::linear"]["activation"] == 2 * MIB
    assert ops["SinBackward0"]["autograd_detail"] == MIB


def test_backward_points_to_its_forward_line_and_scopes_are_named(job):
    sites = job.query("peak", "test", "--step", 5, "--by", "site")["sites"]
    (site,) = (
        site for site in sites if site["category"] == "autograd_detail" and site["bytes"] == MIB
    )
    assert (site["line"], site["module"]) == (line_of(job.source, "x.sin()"), "h.1")
    assert "my encoder" in site["scopes"]


def test_each_phase_has_its_peak(job):
    step = job.steps()[5]
    weights_and_state = 4 * WEIGHT
    phases = step["phase_peaks"]
    assert phases["data_loading"] == weights_and_state + 2 * WEIGHT + 2 * MIB  # both batches
    assert phases["forward"] == weights_and_state + 5 * MIB + 4
    assert phases["backward"] == step["peak_bytes"] > phases["forward"]


def test_the_tree_nests_frames_modules_annotations_operators_and_allocations(job):
    path, node = next(
        (path, node) for path, node in paths(job) if "h.1.mlp" in path and "allocation" in node
    )
    start = path.index("Model")
    assert path[start:-1] == [
        "Model",
        "forward",
        "my encoder",
        "h.1",
        "forward",
        "h.1.mlp",
        "aten::linear",
        "aten::matmul",
        "aten::mm",
    ]
    assert (node["allocated_bytes"], node["allocation"]["category"]) == (MIB, "activation")
    assert node["allocation"]["lifetime_ns"] > 0


def test_an_annotation_that_never_closes_does_not_nest_ever_deeper(job):
    assert {path.count("never closed") for path, _ in paths(job)} == {0, 1}


def test_subclasses_run_inside_what_called_them(job):
    assert path_to(job, 111)[-2:] == ["__torch_function__", "aten::empty"]
    (path,) = (p for p, node in paths(job) if "__torch_dispatch__" in p and "allocation" in node)
    assert path[-3:-1] == ["__torch_dispatch__", "aten::exp"]
    assert path.index("aten::exp") < path.index("__torch_dispatch__")


def test_each_thread_has_a_tree_of_its_own(job):
    path = path_to(job, 555)
    assert path[-3:] == ["elsewhere", "aten::ones", "aten::empty"]
    assert path[0] != path_to(job, 111)[0]


def test_a_nodes_size_is_that_of_all_allocations_below_it(job):
    nodes = [node for _, node in paths(job)]
    allocations = [node["allocated_bytes"] for node in nodes if "allocation" in node]
    assert len(allocations) == job.steps()[2]["allocations"]
    assert sum(node["allocated_bytes"] for node in nodes if node["depth"] == 0) == sum(allocations)


def test_a_filter_keeps_its_matches_and_their_kin(job):
    kept = [path for path, _ in paths(job, "--filter", "h.0.mlp")]
    (match,) = (path for path in kept if path[-1] == "h.0.mlp")
    assert all(path[: len(match)] == match[: len(path)] for path in kept)
    assert any("aten::mm" in path for path in kept)
    assert (
        "module h.0.mlp" in job.rankmem("tree", "test", "--step", 2, "--filter", "h.0.mlp").stdout
    )


def test_a_step_that_was_not_traced_says_so(job):
    assert "was not traced" in job.rankmem("tree", "test", "--step", 5).stdout
