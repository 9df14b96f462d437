"""Tag is the context manager behind `rankmem.tag()`.

It runs on the program's threads. It does nothing in a process that is not being recorded, and
nothing while torch.compile traces it, so it breaks no graph.
"""

import contextlib
import sys
from typing import Any

# The order is that of the fields of rankmem.v1.CategoryBytes.
CATEGORIES = (
    "parameter",
    "gradient",
    "optimizer_state",
    "buffer",
    "communication",
    "temporary",
    "input",
    "activation",
    "autograd_detail",
    "unknown",
)


class Tag(contextlib.ContextDecorator):
    def __init__(self, name: str, category: str | None) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tag's name must be a string that is not empty; got {name!r}")
        if category is not None and category not in CATEGORIES:
            raise ValueError(
                f"a tag's category must be None or one of {', '.join(CATEGORIES)}; got {category!r}"
            )
        self._name = name
        self._category = category

    def _recreate_cm(self) -> "Tag":
        """A decorated function may run on several threads at once, and each call needs an id."""
        return Tag(self._name, self._category)

    def __enter__(self) -> None:
        if client := _loaded_client():
            category = None if self._category is None else CATEGORIES.index(self._category)
            client.begin_tag(id(self), self._name, category)

    def __exit__(self, *_exception: object) -> None:
        if client := _loaded_client():
            client.end_tag(id(self))


def _loaded_client() -> Any:
    torch = sys.modules.get("torch")
    if torch is None or torch.compiler.is_dynamo_compiling():
        return None
    return getattr(sys.modules.get("rankmem._client"), "client", None)
