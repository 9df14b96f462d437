"""`rankmem run` puts this folder on PYTHONPATH, so that every Python of the job starts here.

A process that never imports torch pays for one idle import hook. The file imports little, and
must load on a Python that rankmem does not support.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _watch() -> None:
    import importlib.util

    try:
        if "rankmem" not in sys.modules:
            # The job's Python need not have rankmem installed, and must get this version of it.
            package = os.path.join(os.path.dirname(_HERE), "__init__.py")
            _execute(importlib.util.spec_from_file_location("rankmem", package))
        # If the client itself is what imports torch, its caller is about to start it.
        if not any(name in sys.modules for name in ("rankmem._client", "rankmem._build")):
            importlib.import_module("rankmem._client").client.watch()
    except Exception as error:
        print(f"rankmem: not recording: {error!r}", file=sys.stderr)


def _execute(spec: Any) -> None:
    import importlib.util

    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


class _TorchImportHook:
    """Lets the other finders find torch, and calls `_watch` when its import is complete."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec: Any = next((spec for spec in specs if spec is not None), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_watch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                _watch()

        spec.loader.exec_module = execute_and_watch
        return spec  # type: ignore[no-any-return]


def _run_hidden_sitecustomize() -> None:
    """Runs the module of this name that Python would have found without us. Debian has one."""
    from importlib.machinery import PathFinder

    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        _execute(spec)


sys.meta_path.insert(0, _TorchImportHook())
if os.environ.get("RANKMEM_SIMULATED_FOLDER"):
    import rankmem_simulator

    rankmem_simulator.install()
_run_hidden_sitecustomize()
