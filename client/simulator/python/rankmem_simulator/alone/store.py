"""LoneStore takes the place of the stores through which ranks find each other.

It opens no socket, touches no file that the script names, and never waits. torch's own threads call
it too, under the GIL.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

from torch._C._distributed_c10d import Store

from rankmem_simulator.alone import ending

_NCCL_ID_BYTES = 128

_values: dict[str, bytes] = {}
_stores: list[Store] = []  # C++ does not keep the Python half of a store alive.


def _path_of(key: str) -> Path:
    return Path(ending.FOLDER, "key-" + hashlib.sha256(key.encode()).hexdigest())


def _is_for_nccl(key: str) -> bool:
    """torch gives each device's backend the device's name as a prefix."""
    return "/cuda/" in key or "nccl_storekey" in key


def _find(key: str) -> bytes | None:
    """Returns what this rank has set, or else what an earlier one has."""
    if key in _values:
        return _values[key]
    return _path_of(key).read_bytes() if _path_of(key).exists() else None


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class LoneStore(Store):
    def __init__(self, host_name: str = "", port: int = 0, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()
        self.host, self.port = host_name, port
        _stores.append(self)

    def set(self, key: str, value: str | bytes) -> None:
        _values[key] = _as_bytes(value)
        if not _is_for_nccl(key):
            _path_of(key).write_bytes(_values[key])

    def get(self, key: str) -> bytes:
        if (value := _find(key)) is not None:
            return value
        if _is_for_nccl(key):
            return bytes(_NCCL_ID_BYTES)  # A lone communicator does not look at its id.
        ending.stop(
            "needs_rank",
            f"Rank {ending.RANK} waits for the key {key!r} of a store, which no rank that was "
            "planned before it has set. Plan the rank that sets it first, with --rank.",
        )

    def add(self, key: str, value: int) -> int:
        """Every rank is taken to add as much, so a barrier that counts the ranks is passed."""
        total = int(_values.get(key, 0)) + value * int(os.environ.get("WORLD_SIZE") or 1)
        _values[key] = str(total).encode()
        return total

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str) -> bytes:
        if (_find(key) or b"") == _as_bytes(expected_value):
            self.set(key, desired_value)
        return _find(key) or _as_bytes(expected_value)

    def check(self, keys: list[str]) -> bool:
        return all(_find(key) is not None for key in keys)

    def wait(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def delete_key(self, key: str) -> bool:
        return _values.pop(key, None) is not None

    def num_keys(self) -> int:
        return len(_values)

    def clone(self) -> Store:
        return self


def adapt(module: Any) -> None:
    """`module` is torch.distributed, or its module that serves env://, tcp:// and file://."""
    module.TCPStore = module.FileStore = LoneStore
