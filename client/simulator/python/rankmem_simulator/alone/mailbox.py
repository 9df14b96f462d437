"""The mailbox keeps what a rank sends, for the ranks that are planned after it.

Each rank appends its messages to a file of its own in the plan's folder. A receiver takes those of
one Channel in their order. A sender that has not been planned is stood in for by a rank that had
the same place in a group of the same shape: rank 9 of the group 8-15 gets what rank 0 sent to 0-7.
"""

import functools
import pickle
from collections import defaultdict, deque
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rankmem_simulator.alone import ending

EVERYONE = -1


class Channel(NamedTuple):
    """Two ranks agree on the order of the messages that have all this in common."""

    shape: int  # a hash of the group's ranks, less the first of them
    sender: int  # a rank within the group
    receiver: int  # another, or EVERYONE
    tag: int
    dtype: str
    elements: int


Message = bytes | None  # None stands for a value that the sender did not know.
_Messages = dict[Channel, deque[Message]]


def post(channel: Channel, message: Message) -> None:
    _own_file().write(pickle.dumps((channel, message)))


def waiting(channel: Channel, sender: int) -> deque[Message]:
    """Returns the messages that have not been taken yet. `sender` is a rank of the whole job."""
    earlier = _earlier_ranks()
    candidates = [earlier[sender]] if sender in earlier else reversed(earlier.values())
    return next((each[channel] for each in candidates if channel in each), deque())


def has_been_planned(rank: int) -> bool:
    return Path(ending.FOLDER, f"rank-{rank}.json").exists()


@functools.cache
def _own_file() -> BinaryIO:
    return Path(ending.FOLDER, f"messages-{ending.RANK}").open("wb", buffering=0)


@functools.cache
def _earlier_ranks() -> dict[int, _Messages]:
    paths = {
        int(path.name.partition("-")[2]): path for path in Path(ending.FOLDER).glob("messages-*")
    }
    return {rank: _read(paths[rank]) for rank in sorted(paths) if rank != ending.RANK}


def _read(path: Path) -> _Messages:
    messages: _Messages = defaultdict(deque)
    with path.open("rb") as file:
        while file.peek(1):
            try:
                channel, message = pickle.load(file)
            except (EOFError, pickle.UnpicklingError):  # The rank was killed while it wrote.
                break
            messages[channel].append(message)
    return messages
