"""These functions call the simulator's library, which is preloaded. See gpu/alone.h."""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_char_p, c_uint64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_library = ctypes.CDLL(None)
_library.RankmemReadValue.restype = c_bool
_library.RankmemListCommunicators.restype = c_char_p
_listeners: list[object] = []  # The library has only their addresses.


def expect_split(ranks: int, rank: int) -> None:
    """Gives this rank's place in the next NCCL communicator that is split off another."""
    _library.RankmemExpectSplit(ranks, rank)


def leave_message(address: int, message: bytes) -> None:
    """Has the next NCCL operation that receives into device memory at `address` get `message`."""
    _library.RankmemLeaveMessage(c_uint64(address), message, c_uint64(len(message)))


def read_value(address: int, size: int) -> bytes | None:
    """Returns device memory's bytes, or None if they are unknown. This is never a blind read."""
    buffer = ctypes.create_string_buffer(size)
    is_known = _library.RankmemReadValue(c_uint64(address), buffer, c_uint64(size))
    return buffer.raw if is_known else None


def communicators() -> list[dict[str, object]]:
    """Returns the size of each NCCL communicator that was created, and what has run on it."""
    lines = map(str.split, _library.RankmemListCommunicators().decode().splitlines())
    return [{"ranks": int(ranks), "operations": operations} for ranks, *operations in lines]


def listen_to_blind_reads(listener: Callable[[int, int], None] | None) -> None:
    """Has `listener` called on the reading thread, with each blind read's address and size."""
    _listeners.append(listener and ctypes.CFUNCTYPE(None, c_uint64, c_uint64)(listener))
    _library.RankmemListenToBlindReads(_listeners[-1])
