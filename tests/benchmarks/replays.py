"""Records real training, and has `rankmem replay` send it to an aggregator on loopback."""

import contextlib
import re
import shutil
import time

import grpc

from harness import EXECUTABLE, TESTS, python

TRANSFORMER = """
    import sys, torch

    torch.set_num_threads(1)
    depth = int(sys.argv[1])
    layers = (torch.nn.TransformerEncoderLayer(16, 2, 64, batch_first=True) for _ in range(depth))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.randn(2, 8, 16)).square().mean().backward()
        optimizer.step()
"""
LAYERS = 21  # which makes 10,000 events a step

FINE_TUNE = """
    import torch, transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=128, hidden_size=16, intermediate_size=64, num_hidden_layers=16,
        num_attention_heads=2, use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(60):
        texts = [torch.randint(1, 128, (length,)) for length in torch.randint(4, 96, (2,))]
        tokens = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
        labels = tokens.masked_fill(tokens == 0, -100)
        model(input_ids=tokens, attention_mask=tokens > 0, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
"""


def record_once(workspace, name, *program, env=None):
    folder = workspace.folder / f"recording-{name}"
    if not folder.exists():
        workspace.rankmem("run", "--record", folder, "--", *python(*program), env=env)
    return folder


def record(workspace, layers=LAYERS):
    return record_once(workspace, layers, workspace.script(TRANSFORMER), str(layers))


def record_experts(workspace):
    """Sixty steps of a mixture of experts with eight layers, of which no two are equal."""
    return record_once(workspace, "experts", TESTS / "programs/experts.py", "60", "8")


def record_fine_tune(workspace):
    """Sixty steps of a Hugging Face Llama, whose batches are padded to their longest text."""
    return record_once(workspace, "fine-tune", workspace.script(FINE_TUNE))


def replay(workspace, aggregator, recording, *flags, run="load"):
    flags = [f"--run={run}", f"--aggregator={aggregator.address}", *flags]
    return workspace.start(EXECUTABLE, "replay", recording, *flags)


def finish(process):
    report, errors = process.communicate()
    assert process.returncode == 0, errors
    return report.strip()


def number_in(report, pattern):
    """Returns the number that the replay's report has where the pattern has {}."""
    return float(re.search(pattern.format(r"([\d.]+)"), report)[1])


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@contextlib.contextmanager
def comparer(aggregator, step=None):
    """Gives a function that calls CompareRanks, and does not decode the answer."""
    request = b"\x0a\x04load" + (b"" if step is None else bytes([0x18, step]))
    with grpc.insecure_channel(
        aggregator.address, [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    ) as channel:
        call = channel.unary_unary("/rankmem.v1.QueryService/CompareRanks")
        yield lambda: call(request, timeout=60)


@contextlib.contextmanager
def new_aggregator(workspace, *flags, **options):
    """Gives an aggregator with an empty data directory. Both are gone afterwards."""
    aggregator = workspace.serve(*flags, **options)
    try:
        yield aggregator
    finally:
        aggregator.process.kill()
        aggregator.process.wait()
        shutil.rmtree(workspace.data)
