"""Raises a signal at each point of the client in turn at which Python can run a handler.

It reports the points whose exception did not arrive, and then trains undisturbed.
"""

import functools
import inspect
import itertools
import os
import signal
import sys

import torch
from reporting import report
from torch import nn

import rankmem
from rankmem import _gauges

PACKAGE = os.path.dirname(rankmem.__file__)
ERRORS = [TimeoutError, RuntimeError, ValueError, AttributeError, KeyboardInterrupt, StopIteration]


def fail(error, *_):
    raise error


def as_function(error):
    return lambda _signal, _frame: fail(error)


def as_partial(error):
    return functools.partial(fail, error)


def as_object_that_uninstalls_itself(error):
    class Handler:
        def __call__(self, number, frame):
            signal.signal(number, signal.SIG_IGN)
            del number, frame
            raise error

    return Handler()


HANDLERS = [as_function, as_partial, as_object_that_uninstalls_itself]


def interrupt(work, point):
    """Returns where the signal was raised, if `work` has that many points, and if it arrived."""
    error = ERRORS[point % len(ERRORS)]()
    signal.signal(signal.SIGUSR1, HANDLERS[point // len(ERRORS) % len(HANDLERS)](error))
    points, places = itertools.count(), []

    def profile(frame, event, _):
        code = frame.f_code
        # Closing a generator is reported as a call, but runs no handler.
        is_point = event == "c_return" or (
            event == "call" and not code.co_flags & inspect.CO_GENERATOR
        )
        if is_point and code.co_filename.startswith(PACKAGE) and next(points) == point:
            places.append(f"{error!r} at {code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGUSR1)

    try:
        sys.setprofile(profile)
        work()
    except BaseException as caught:
        if error not in (caught, caught.__cause__):  # a generator wraps a StopIteration
            raise
        return places, True
    finally:
        sys.setprofile(None)
        torch.set_grad_enabled(True)
    return places, False


model = nn.Sequential(nn.Linear(8, 8, bias=False))
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)


def train():
    optimizer.zero_grad()
    nn.CrossEntropyLoss()(model(torch.ones(4, 8)), torch.ones(4, 8)).backward()
    optimizer.step()


def train_with_the_optimizer_in_backward():
    with model[0].weight.register_post_accumulate_grad_hook(lambda _: optimizer.step()):
        model(torch.ones(4, 8)).sum().backward()


def capture():
    with rankmem.record():
        pass


def restart():
    rankmem.stop()
    rankmem.start(run="test")


def ask_nccl():
    class Backend:
        def _comm_ptr(self):
            return _gauges.pinned_bytes({"reserved_bytes": {"current": 1}})

    _gauges.communicators([Backend()])


work = globals()[sys.argv[1]]
train()
swallowed, arrived = [], 0
for point in itertools.count(step=int(sys.argv[2])):
    places, has_arrived = interrupt(work, point)
    if not places:
        break
    arrived += has_arrived
    swallowed += places * (not has_arrived)

rankmem.start(run="test")
model.append(nn.Linear(8, 8, bias=False))
for _ in range(8):
    train()
report(swallowed=swallowed, arrived=arrived)
