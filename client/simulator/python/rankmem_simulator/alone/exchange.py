"""This module gives a lone rank what the others would send it, on NCCL and gloo alike.

The hooks are on ProcessGroup's methods, and run before the real operation, on its thread. Python
objects travel as tensors, so they take the same way. Where no earlier rank has left a message:

- a broadcast leaves the tensor as it is;
- a receive gets back what this rank has sent to that one in the same type and size, as a gradient's
  shape answers an activation's. Otherwise its value is unknown.
"""

import ctypes
import functools
import inspect
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch._C._distributed_c10d import ProcessGroup, ReduceOp

from rankmem_simulator.alone import ending, mailbox, native, reads, stages
from rankmem_simulator.alone.mailbox import EVERYONE, Channel, Message

# Many floats are weights or activations, which decide no size. Many integers may be an object.
_MAX_FLOAT_BYTES = 64 * 2**10
_MAX_OTHER_BYTES = 32 * 2**20
_MAX_UNANSWERED = 1024
# From this step on, a rank has run beside its optimizer's state.
_MIN_STEPS = 2

_unanswered: dict[Channel, deque[bytes]] = defaultdict(lambda: deque(maxlen=_MAX_UNANSWERED))


def _members(group: Any) -> list[int]:
    known = torch.distributed.distributed_c10d._world.pg_group_ranks.get(group)
    return list(known or range(group.size()))


def _channel(group: Any, sender: int, receiver: int, tensor: Any, tag: int = 0) -> Channel:
    members = _members(group)
    shape = hash(tuple(member - members[0] for member in members))
    return Channel(shape, sender, receiver, tag, str(tensor.dtype), tensor.numel())


def _is_carried(tensor: Any) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and (tensor.is_cuda or tensor.is_cpu)
        and tensor.layout == torch.strided
        and tensor.is_contiguous()
        and 0
        < tensor.nbytes
        <= (_MAX_FLOAT_BYTES if tensor.is_floating_point() else _MAX_OTHER_BYTES)
    )


def _read(tensor: Any) -> Message:
    if tensor.is_cuda:
        return native.read_value(tensor.data_ptr(), tensor.nbytes)
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def _write(tensor: Any, message: bytes) -> None:
    if tensor.is_cuda:
        native.leave_message(tensor.data_ptr(), message)
    else:
        ctypes.memmove(tensor.data_ptr(), message, len(message))


def _post(group: Any, receiver: int, tensor: Any, tag: int = 0) -> None:
    if not _is_carried(tensor):
        return
    channel, message = _channel(group, group.rank(), receiver, tensor, tag), _read(tensor)
    mailbox.post(channel, message)
    if message is not None and receiver != EVERYONE and len(message) <= _MAX_FLOAT_BYTES:
        _unanswered[channel._replace(sender=receiver, receiver=group.rank())].append(message)


def _take(group: Any, sender: int, receiver: int, tensor: Any, tag: int = 0) -> None:
    if not _is_carried(tensor):
        return
    channel, source = _channel(group, sender, receiver, tensor, tag), _members(group)[sender]
    queue = mailbox.waiting(channel, source) or _unanswered.get(channel)
    if queue and (message := queue.popleft()) is not None:
        _write(tensor, message)
        return
    if tensor.is_cpu and receiver != EVERYONE:
        _write(tensor, bytes(tensor.nbytes))
    # What a GPU has not received is unknown, and is judged as a blind read if it is ever read.
    is_unknown = tensor.is_cuda and (receiver != EVERYONE or _read(tensor) is None)
    if not (is_unknown or tensor.is_floating_point()):
        reads.note_uncertain(f"a message from rank {source}")


def _first(tensors: Any) -> Any:
    return tensors[0] if isinstance(tensors, list | tuple) else tensors


def _before_send(group: Any, tensors: Any, dstRank: int, tag: int = 0) -> None:
    stages.note_message(_members(group), group.rank(), dstRank, _first(tensors), is_sent=True)
    _post(group, dstRank, _first(tensors), tag)


def _before_recv(group: Any, tensors: Any, srcRank: int, tag: int = 0) -> None:
    stages.note_message(_members(group), group.rank(), srcRank, _first(tensors), is_sent=False)
    _take(group, srcRank, group.rank(), _first(tensors), tag)


def _before_broadcast(group: Any, tensors: Any, opts: Any = 0, *_timeout: object) -> None:
    root = getattr(opts, "rootRank", opts)
    if root == group.rank():
        _post(group, EVERYONE, _first(tensors))
    else:
        _take(group, root, EVERYONE, _first(tensors))


def _before_scatter(
    group: Any, outputs: Any, inputs: Any, opts: Any = 0, *_timeout: object
) -> None:
    root = getattr(opts, "rootRank", opts)
    if root != group.rank():
        _take(group, root, group.rank(), _first(outputs))
        return
    for receiver, tensor in enumerate(inputs[0] if isinstance(inputs[0], list) else inputs):
        _post(group, receiver, tensor)


def _before_reduction(group: Any, tensors: Any, opts: Any = ReduceOp.SUM, *_rest: object) -> None:
    """The simulated NCCL sums as if all ranks gave the same, and gloo's stand-in does not sum."""
    tensor = _first(tensors)
    if (
        tensor.is_cpu
        and tensor.dtype != torch.bool
        and getattr(opts, "reduceOp", opts) == ReduceOp.SUM
    ):
        tensor.detach().mul_(group.size())


def _call_before(name: str, hook: Callable[..., None]) -> None:
    original, signature = getattr(ProcessGroup, name), inspect.signature(hook)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _accepts(signature, args, kwargs):
            with torch._C.DisableTorchFunction():
                hook(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(ProcessGroup, name, hooked)


def _accepts(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    """The methods have overloads with other keywords, which torch's own functions do not use."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def has_objects(group: Any, sender: int, receiver: int, count: int) -> bool:
    """Returns whether a list of objects is waiting. Its first message has their sizes."""
    sizes = torch.empty(count, dtype=torch.int64, device="meta")
    queue = mailbox.waiting(_channel(group, sender, receiver, sizes), _members(group)[sender])
    return bool(queue) and queue[0] is not None


def _skip_if_missing(c10d: Any, name: str) -> None:
    """Without a message, torch would unpickle zeros. The script keeps its own objects instead."""
    collective = getattr(c10d, name)
    signature = inspect.signature(collective)

    @functools.wraps(collective)
    def receive_objects(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        group = given.get("group") or c10d._get_default_group()
        if group == c10d.GroupMember.NON_GROUP_MEMBER:
            return collective(*args, **kwargs)
        members, sender = _members(group), given.get("group_src")
        if sender is None:
            sender = c10d.get_group_rank(group, given.get("src") or 0)
        receiver = group.rank() if name == "recv_object_list" else EVERYONE
        count = len(given["object_list"]) if "object_list" in given else 1
        if sender == group.rank() or has_objects(group, sender, receiver, count):
            return collective(*args, **kwargs)
        if ending.report["steps"] >= _MIN_STEPS and mailbox.has_been_planned(members[sender]):
            ending.stop(
                "unsettled",
                f"Rank {ending.RANK} had not settled when the messages of rank {members[sender]} "
                "ended, so a longer run may need more.",
            )
        note_missing(members[sender], "Python objects")
        reads.note_uncertain(f"a message from rank {members[sender]}")
        return members[sender] if name == "recv_object_list" else None

    setattr(c10d, name, receive_objects)


def note_missing(source: int, content: str) -> None:
    ending.missed_messages.append(
        f"Rank {ending.RANK} needs {content} from rank {source}, which has not sent them in this "
        f"plan. Plan that rank first, with --rank {source} --rank {ending.RANK}."
    )


def adapt(c10d: Any) -> None:
    _call_before("send", _before_send)
    _call_before("recv", _before_recv)
    _call_before("broadcast", _before_broadcast)
    _call_before("scatter", _before_scatter)
    _call_before("allreduce", _before_reduction)
    _call_before("reduce", _before_reduction)
    for name in ("broadcast_object_list", "recv_object_list", "scatter_object_list"):
        _skip_if_missing(c10d, name)
