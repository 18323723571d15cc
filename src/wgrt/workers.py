"""Threads that share out copying, repacking and compiling."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Workers(ThreadPoolExecutor):
    """Python's executors refuse work once the main thread has ended, though a server's other threads go on, and so do
    `atexit` functions. The caller then does the work itself.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        done: Future[T] = Future()
        done.set_result(fn(*args, **kwargs))
        return done
