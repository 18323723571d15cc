"""Set the interpreter for opening a model, while that lasts."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

SWITCH_SECONDS = 0.0002

_owed: set[Callable[[], None]] = set()  # what undoes each of our changes that is in force


@contextmanager
def hurrying() -> Iterator[None]:
    """No garbage collection, and short turns for threads.

    Compiling makes millions of objects and few cycles, and looking for those takes a fifth of its time. A thread that
    opens the device or compiles a shader needs the interpreter for an instant between its calls to the driver, and
    would otherwise wait 5 ms each time.
    """
    with ExitStack() as changes:
        # Of several threads, only one that will undo a change may make it.
        if gc.isenabled():
            changes.callback(_undo, _promised(gc.enable))
            gc.disable()
        if (interval := sys.getswitchinterval()) > 2 * SWITCH_SECONDS:
            changes.callback(_undo, _promised(partial(sys.setswitchinterval, interval)))
            sys.setswitchinterval(SWITCH_SECONDS)
        yield


def _promised(undoing: Callable[[], None]) -> Callable[[], None]:
    _owed.add(undoing)
    return undoing


def _undo(undoing: Callable[[], None]) -> None:
    undoing()
    _owed.discard(undoing)


def collect_meanwhile() -> None:
    """Catch up on the collection that was put off. It is for a thread that is about to wait for the driver."""
    if gc.enable in _owed:
        gc.collect(1)


def _in_child() -> None:
    """A forked child lacks the thread that would have undone the changes."""
    while _owed:
        _owed.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
