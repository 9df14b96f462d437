"""Activities, several models, tags, the KV cache, flat buffers and master weights."""

import pytest

import forked
import rankmem
from harness import MIB, TESTS, python
from rankmem._tags import CATEGORIES


@pytest.fixture(scope="module")
def job(shared_workspace):
    shared_workspace.record(*python(TESTS / "programs/activities.py"))
    return shared_workspace


def parts_by(workspace, grouping, category, *flags):
    parts = workspace.query("peak", "test", "--by", grouping, *flags)[f"{grouping}s"]
    sizes = {str(part["name"]): part["categories"][category] for part in parts}
    return {name: size for name, size in sizes.items() if size}


def test_each_activity_has_a_peak_of_its_own_in_the_step_that_it_is_in(job):
    steps = job.steps()
    others = {
        (step["step"], name): size
        for step in steps
        for name, size in step["activity_peaks"].items()
        if size and name != "training"
    }
    resident = steps[-1]["end_bytes"] - steps[-1]["at_end"]["gradient"]
    # A batch is there three times at the peak of a model's call: as input, features and output.
    least = {
        (0, "setup"): 50 * MIB,
        (2, "evaluation"): resident + 4 * 10 * MIB,  # with the teacher's target
        (4, "generation"): resident + 3 * 5 * MIB,
        (5, "saving"): resident + 40 * MIB,
        (6, "evaluation"): resident + 3 * 2 * MIB,
    }
    assert others.keys() == least.keys()
    for key, size in least.items():
        assert size <= others[key] <= 1.3 * size, key
    (training,) = {step["activity_peaks"]["training"] for step in steps[1:]}
    assert training == steps[-1]["peak_bytes"]
    assert "Peak by activity: setup 50" in job.rankmem("peak", "test", "--step", 0).stdout


def test_the_peak_of_an_activity_is_explained_though_its_step_has_a_higher_one(job):
    peak = job.query("peak", "test", "--activity", "training", "--step", 2)
    assert peak["step"]["peak_bytes"] == job.steps()[-1]["peak_bytes"]
    assert sum(site["bytes"] for site in peak["sites"]) == peak["step"]["peak_bytes"]
    text = job.rankmem("peak", "test", "--activity", "evaluation").stdout
    assert "step 2, rank 0: the peak of evaluation on cpu" in text
    assert "By tag: batch 10.0 MiB, moving average 256.0 KiB." in text
    refusal = job.rankmem("peak", "test", "--activity", "testing", status=None)
    assert "choose one of setup, training," in refusal.stderr
    absent = job.rankmem("peak", "test", "--activity", "saving", "--step", 1, status=None)
    assert "for the activity saving" in absent.stderr


def test_models_have_the_names_that_the_program_has_for_them(job):
    weights = job.report()["weights"]
    models = parts_by(job, "model", "parameter", "--step", 7)
    assert models == {"main model": weights, "teacher": weights, "critic": 257 * 4}
    modules = parts_by(job, "module", "parameter", "--step", 7)
    assert modules.keys() == {"backbone", "head", "teacher:backbone", "teacher:head", "critic:0"}


def test_the_search_for_a_models_name_keeps_nothing_and_runs_no_code(workspace):
    script = workspace.script("""
        import gc, weakref, torch

        class Proxy:
            @property
            def __dict__(self):
                raise SystemExit("the search has run the program's code")

        def make():
            reference, policy = torch.nn.Linear(1, 2), torch.nn.Linear(1, 1)
            proxy, checkpoint = Proxy(), torch.ones(1)
            optimizer = torch.optim.SGD(policy.parameters())
            optimizer.param_groups[0]["params"] = []  # as DeepSpeed does
            return reference, policy, optimizer, weakref.ref(checkpoint)

        gc.disable()
        torch.optim.SGD([torch.ones(1)])  # The first one imports, which leaves cycles of frames.
        *kept, checkpoint = make()
        assert checkpoint() is None
        kept[2].step()
        kept[2].step()
    """)
    forked.record(workspace, script)
    models = parts_by(workspace, "model", "parameter", "--step", 1)
    assert models == {"main model": 8, "reference": 16}


def test_a_tag_names_memory_and_may_set_its_category(job):
    assert parts_by(job, "tag", "optimizer_state", "--step", 7) == {
        "moving average": job.report()["average"]
    }
    assert parts_by(job, "tag", "input", "--step", 7) == {"batch": MIB}
    assert "moving average" in job.rankmem("peak", "test", "--step", 7).stdout


def test_the_categories_of_tags_are_those_of_the_answers(job):
    assert tuple(job.steps()[0]["at_peak"]) == CATEGORIES


@pytest.mark.parametrize(
    ("arguments", "cause"), [(("",), "not empty"), (("cache", "weights"), "one of parameter, ")]
)
def test_a_wrong_tag_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        rankmem.tag(*arguments)


def test_a_tag_decorates_nests_and_breaks_no_graph(workspace):
    script = workspace.script("""
        import rankmem, torch

        @rankmem.tag("outer", "buffer")
        def make():
            with rankmem.tag("inner"):
                inner = torch.ones(200)
                with rankmem.tag("outer", "buffer"):
                    return inner, torch.ones(100)

        @torch.compile(backend="eager", fullgraph=True)
        def double(x):
            with rankmem.tag("compiled"):
                return 2 * x

        kept = make()
        assert double(torch.ones(1)).item() == 2
        rankmem.step()
        rankmem.step()
    """)
    forked.record(workspace, script)
    assert parts_by(workspace, "tag", "buffer", "--step", 1) == {"inner": 800, "outer": 400}


def test_generation_has_a_peak_and_its_cache_a_name(workspace):
    workspace.record_script("""
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        config = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=32,
                             num_hidden_layers=8, num_attention_heads=2)
        model = LlamaForCausalLM(config)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            prompts = torch.ones(16, 4, dtype=torch.long)
            text = model.generate(prompts, min_new_tokens=61, max_new_tokens=61)[:1, :4]
            model(text, labels=text, use_cache=False).loss.backward()
            optimizer.step()
    """)
    step = workspace.steps()[1]
    assert step["activity_peaks"]["generation"] == step["peak_bytes"]
    assert 0 < step["activity_peaks"]["training"] < step["peak_bytes"] / 2
    tags = workspace.query("peak", "test", "--step", 1, "--by", "tag")["tags"]
    (cache,) = (tag["bytes"] for tag in tags if tag["name"] == "KV cache")
    one_tensor = 16 * 64 * 32 * 4  # While a layer's keys or values grow, they are there twice.
    assert 15.5 * one_tensor <= cache <= 17 * one_tensor


def test_a_flat_buffer_is_split_and_master_weights_count_with_the_optimizer(workspace):
    script = workspace.script("""
        import torch
        from torch import nn

        model = nn.Sequential(nn.Linear(10, 30, bias=False), nn.Linear(30, 20, bias=False))
        flat = torch.zeros(1000, dtype=torch.bfloat16)
        model[0].weight.data = flat[650:950].view(30, 10)
        model[1].weight.data = flat[:600].view(20, 30)
        masters = [weight.detach().float() for weight in model.parameters()]
        optimizer = torch.optim.SGD(masters, momentum=0.9)
        for _ in range(6):
            model(torch.ones(4, 10, dtype=torch.bfloat16)).sum().backward()
            for master, weight in zip(masters, model.parameters()):
                master.grad, weight.grad = weight.grad.float(), None
            optimizer.step()
    """)
    forked.record(workspace, script)
    at_step = ("--step", 5)
    assert parts_by(workspace, "module", "parameter", *at_step) == {"0": 600, "1": 1200, "": 200}
    assert parts_by(workspace, "module", "optimizer_state", *at_step) == {"0": 2400, "1": 4800}
