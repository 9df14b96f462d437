"""OwnErrors tells rankmem's own errors from the exceptions of the program's signal handlers.

Python runs a signal's handler between two instructions of whatever the main thread is doing, so
its exception, such as a watchdog's `TimeoutError`, can appear anywhere in the client. That one
must reach the program, and the client's own errors must not. So wherever the client catches an
exception without raising another, it uses `OwnErrors` in place of `except`. And it passes no
Python function to `map` or `filter`, which would take a `StopIteration` for the end of their items.

sitecustomize.py loads this file before the package, so it imports only what is built in.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` is many times slower

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType, TracebackType

_STANDARD_SIGNALS = tuple(range(1, 32))
_MAX_WRAPPERS = 8


class OwnErrors:
    """Like `contextlib.suppress`, but lets through what a signal's handler has raised.

    After the block, `error` is the exception that was suppressed, or None.
    """

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds
        self.error: BaseException | None = None

    def __enter__(self) -> OwnErrors:
        # A handler may uninstall itself before it raises.
        self._handlers = [*map(_signal.getsignal, _STANDARD_SIGNALS)]
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None:
            return False
        handlers = [*self._handlers, *map(_signal.getsignal, _signal.valid_signals())]
        codes = [_code_of(handler) for handler in handlers]
        if _comes_from_handler(error, codes):
            return False
        # A generator wraps a `StopIteration` in another exception, and so may a library.
        if error.__cause__ is not None and _comes_from_handler(error.__cause__, codes):
            raise error.__cause__ from None
        if not isinstance(error, self._kinds):
            return False
        self.error = error.with_traceback(None)  # its frames would keep tensors alive
        return True


def _comes_from_handler(error: BaseException, handlers: list[CodeType | None]) -> bool:
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if frame.f_code in handlers or _was_given_its_caller(frame):
            return True
        entry = entry.tb_next
    return False


def _code_of(handler: object) -> CodeType | None:
    """Returns the code that runs when a function, method, `partial` or object is called."""
    for _ in range(_MAX_WRAPPERS):
        if not callable(handler):
            break
        code: CodeType | None = getattr(handler, "__code__", None)
        if code is not None:
            return code
        handler = getattr(handler, "func", None) or type(handler).__call__
    return None


def _was_given_its_caller(frame: FrameType) -> bool:
    """Recognises a signal handler by its last argument, the frame that was interrupted."""
    code = frame.f_code
    has_varargs = code.co_flags & 0x04 != 0
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + has_varargs]
    arguments = [frame.f_locals.get(name) for name in names]
    arguments += [value[-1] for value in arguments if type(value) is tuple and value]
    return frame.f_back is not None and id(frame.f_back) in map(id, arguments)
