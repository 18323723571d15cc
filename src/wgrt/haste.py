"""Set the interpreter for opening a model, while that lasts."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SWITCH_SECONDS = 0.0002

_put_off = False  # whether it was we who turned collection off


@contextmanager
def hurrying() -> Iterator[None]:
    """No garbage collection, and short turns for threads.

    Compiling makes millions of objects and few cycles, and looking for those takes a fifth of its time. A thread that
    opens the device or compiles a shader needs the interpreter for an instant between its calls to the driver, and
    would otherwise wait 5 ms each time.
    """
    global _put_off
    # Of several threads, only one that will undo a change may make it.
    if collecting := gc.isenabled():
        gc.disable()
        _put_off = True
    if slow := (interval := sys.getswitchinterval()) > 2 * SWITCH_SECONDS:
        sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield
    finally:
        if slow:
            sys.setswitchinterval(interval)
        if collecting:
            _put_off = False
            gc.enable()


def collect_meanwhile() -> None:
    """Catch up on the collection that was put off. It is for a thread that is about to wait for the driver."""
    if _put_off:
        gc.collect(1)
