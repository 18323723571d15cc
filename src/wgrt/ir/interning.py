"""One object for each key, so that identity is equality, however many threads are compiling."""

from __future__ import annotations

import os
import threading
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Interned:
    def __init__(self) -> None:
        self._objects: WeakValueDictionary[Any, Any] = WeakValueDictionary()

    def first(self, key: Any, candidate: T) -> T:
        """The living object that has this key, which is the candidate if there is none."""
        with _lock:
            return self._objects.setdefault(key, candidate)
