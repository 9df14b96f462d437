"""This module has an import hook that changes chosen modules just after they have run.

The change is made on the importing thread, before any other module can take names from them.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from importlib.machinery import ModuleSpec
    from typing import Any

    Adapters = Mapping[str, Callable[[Any], None]]


def adapt_on_import(adapters: Adapters) -> None:
    """Has each function called with the module that it is listed under."""
    sys.meta_path.insert(0, _Finder(adapters))


class _Finder:
    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        # Another finder may ask all the others, as this one does.
        if name not in self._adapters or name in self._searching:
            return None
        self._searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec: Any = next((spec for spec in specs if spec is not None), None)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            if module.__name__ == name:  # one loader may serve many modules
                self._adapters[name](module)

        spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]
