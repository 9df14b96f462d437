"""Trains a small model on gloo ranks, in the way that the first argument names.

Further arguments are those of that function. `planted` gives the last rank 2 MiB of its own.
"""

import copy
import inspect
import sys

import torch
import torch.distributed as dist
from reporting import report
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

STEPS, MICROBATCHES, ROWS, WIDTH = 8, 6, 256, 64

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
torch.manual_seed(RANK)


def block(hidden=4 * WIDTH, bias=True):
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.GELU(), nn.Linear(hidden, WIDTH, bias=bias))


def batch(rows=ROWS):
    return torch.randn(rows, WIDTH)


def own_group(rank_lists):
    """A group that has no name."""
    return dist.new_subgroups_by_enumeration([list(ranks) for ranks in rank_lists])[0]


def pipelines(stages):
    """Neighbouring ranks are replicas of one stage."""
    replicas = WORLD // stages
    return [range(first, WORLD, replicas) for first in range(replicas)]


def train(models, iteration):
    optimizer = torch.optim.AdamW([p for model in models for p in model.parameters()], fused=True)
    for _ in range(STEPS):
        iteration()
        optimizer.step()
        optimizer.zero_grad()


def train_plainly(model, rows=ROWS):
    train([model], lambda: model(batch(rows)).square().mean().backward())


def scheduled(name, ranks):
    from torch.distributed import pipelining

    group, ranks = own_group(pipelines(int(ranks))), int(ranks)
    first = group.rank()
    numbers = {
        "Interleaved1F1B": [first, first + ranks],
        "ZBVZeroBubble": [first, 2 * ranks - 1 - first],
    }.get(name, [first])
    count = ranks * len(numbers)
    stages = [
        pipelining.PipelineStage(block(), number, count, torch.device("cpu"), group=group)
        for number in numbers
    ]
    schedule = getattr(pipelining, f"Schedule{name}")(
        stages if len(stages) > 1 else stages[0], MICROBATCHES, loss_fn=nn.functional.mse_loss
    )

    def iteration():
        inputs = [batch(MICROBATCHES * ROWS)] if 0 in numbers else []
        target = batch(MICROBATCHES * ROWS) if count - 1 in numbers else None
        schedule.step(*inputs, target=target, return_outputs=False)

    train([stage.submod for stage in stages], iteration)


def by_hand(stages, variant=""):
    """1F1B over stages whose parameters have the same names and shapes.

    If they are `chatty`, the first stage sends the last one labels, and gets the losses back.
    """
    stages = int(stages)
    replicas = WORLD // stages
    stage = RANK // replicas
    model = block()
    if variant == "ddp":
        peers = own_group(range(first, first + replicas) for first in range(0, WORLD, replicas))
        model = DistributedDataParallel(block(32 * WIDTH), process_group=peers)
    rows = 4 if variant == "ddp" else ROWS
    held, sending = [], []

    def receive(source):
        tensor = torch.empty(rows, WIDTH)
        dist.recv(tensor, source)
        return tensor

    def send(tensor, destination):
        sending.extend(dist.batch_isend_irecv([dist.P2POp(dist.isend, tensor, destination)]))

    def forward():
        if variant == "chatty" and stage == 0:
            send(torch.ones(rows), WORLD - 1)
        if variant == "chatty" and stage == stages - 1:
            dist.recv(torch.empty(rows), 0)
        inputs = receive(RANK - replicas).requires_grad_() if stage > 0 else batch(rows)
        outputs = model(inputs)
        if variant == "failing" and stage == stages - 1:
            torch.empty(2**50, dtype=torch.uint8)
        if stage < stages - 1:
            send(outputs.detach(), RANK + replicas)
        elif variant == "chatty":
            sending.append(dist.isend(outputs.detach().mean(), 0, tag=1))
        held.append((inputs, outputs))

    def backward():
        inputs, outputs = held.pop(0)
        outputs.backward(receive(RANK + replicas) if stage < stages - 1 else outputs.detach())
        if stage > 0:
            send(inputs.grad, RANK - replicas)

    def iteration():
        microbatches = 1 if variant == "ddp" else MICROBATCHES
        for _ in range(microbatches):
            forward()
            if len(held) == stages - stage:
                backward()
        while held:
            backward()
        for _ in range(microbatches if variant == "chatty" and stage == 0 else 0):
            dist.recv(torch.empty(()), WORLD - 1, tag=1)
        while sending:
            sending.pop().wait()

    try:
        train([model], iteration)
    except RuntimeError:
        if variant != "failing":
            raise


def ring():
    """As in ring attention. Every other rank receives first, so that none waits for ever."""
    model = block()

    def pass_on(tensor, step):
        received = torch.empty_like(tensor)
        calls = [(dist.send, tensor, RANK + step), (dist.recv, received, RANK - step)]
        for call, operand, rank in calls if RANK % 2 == 0 else calls[::-1]:
            call(operand, rank % WORLD)
        return received

    def iteration():
        outputs = model(batch())
        (outputs * pass_on(outputs.detach(), 1)).mean().backward()
        pass_on(outputs.detach(), -1)

    train([model], iteration)


def handed_out():
    """Rank 0 sends the others their batches, and they return their losses."""
    model = block()

    def iteration():
        inputs = batch()
        for rank in range(1, WORLD) if RANK == 0 else ():
            dist.send(inputs, rank)
        if RANK > 0:
            dist.recv(inputs, 0)
        loss = model(inputs).square().mean()
        loss.backward()
        for rank in range(1, WORLD) if RANK == 0 else ():
            dist.recv(torch.empty(()), rank)
        if RANK > 0:
            dist.send(loss.detach(), 0)

    train([model], iteration)


def named_mesh():
    """The stages exchange nothing that shows a pipeline, so only the mesh tells of it."""
    init_device_mesh("cpu", (WORLD,), mesh_dim_names=("pp",))
    train_plainly(block(), ROWS * (WORLD - RANK))


def train_sharded(shard):
    """Reports the model's digest before and after it is sharded."""
    from rankmem._placement.models import digest
    from rankmem._registry import Registry

    def digest_of(model):
        registry = Registry()
        registry.modules.add(model)
        return digest(registry.trees(), {}, ignore_numbers=False)

    model = block(255)
    whole = digest_of(model)
    model = shard(model)
    train_plainly(model)
    report(digests=[whole, digest_of(model)])


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel

    cpu = torch.device("cpu")
    train_sharded(
        lambda model: FullyShardedDataParallel(model, use_orig_params=True, device_id=cpu)
    )


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (WORLD // 2, 2), mesh_dim_names=("replicate", "shard"))
    train_sharded(lambda model: fully_shard(model, mesh=mesh))


def own_experts():
    """DDP leaves out the larger block, which is each rank's own."""
    model = nn.Sequential(block(), block(32 * WIDTH))
    own = [name for name, _ in model.named_parameters() if name.startswith("1.")]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, own)
    train_plainly(DistributedDataParallel(model), rows=4)


def tensor_parallel():
    """The hidden units do not divide evenly, and one rank has the last bias."""
    train_plainly(block(256 + (RANK < WORLD // 2), bias=RANK == 0))


def extra_copy():
    model = block()
    average = torch.optim.swa_utils.AveragedModel(copy.deepcopy(model)) if RANK == 0 else None
    train_plainly(model)
    del average


def two_models():
    train_plainly(block(4 * WIDTH if RANK < WORLD // 2 else 16 * WIDTH))


class Mixture(nn.Module):
    """Each rank has one expert, and `shares` yields how to divide the tokens among the ranks."""

    def __init__(self, attribute, shares):
        super().__init__()
        self.attribute, self.shares = attribute, shares
        self.dense = block()
        self.add_module(attribute, nn.ModuleDict({str(RANK): block(16 * WIDTH)}))

    def forward(self, tokens):
        from torch.distributed.nn.functional import all_to_all_single

        tokens = self.dense(tokens)
        shares = next(self.shares)
        sent = torch.tensor([len(tokens) * share // sum(shares) for share in shares])
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        sent, received = sent.tolist(), received.tolist()
        routed = all_to_all_single(torch.empty(sum(received), WIDTH), tokens, received, sent)
        results = getattr(self, self.attribute)[str(RANK)](routed)
        return all_to_all_single(torch.empty_like(tokens), results, sent, received)


def experts(attribute, cause):
    """The last rank has a batch of twice the size, or the favourite expert always or once."""
    favoured = {"routing": range(STEPS), "spike": [5]}.get(cause, [])
    shares = ([1] * (WORLD - 1) + [7 if step in favoured else 1] for step in range(STEPS))
    rows = 2 * ROWS * (2 if cause == "longer_batches" and RANK == WORLD - 1 else 1)
    train_plainly(Mixture(attribute, shares), rows)


name, *arguments = (word for word in sys.argv[1:] if word != "planted")
if "planted" in sys.argv and RANK == WORLD - 1:
    planted = torch.ones(2**19)
globals()[name](*arguments)
report(has_hooks=inspect.isfunction(dist.ProcessGroup.send))
dist.destroy_process_group()
