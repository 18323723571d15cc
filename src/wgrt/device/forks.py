"""What a fork or the end of the process must not break.

A child inherits the drivers' memory without their threads, so any call into a driver hangs or crashes there: it may
neither use the device nor release anything.
"""

from __future__ import annotations

import atexit
import ctypes
import mmap
import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from wgrt import workers as _  # noqa: F401 (so that a fork takes LOCK before the locks that its holder needs)
from wgrt.device.pool import Pool
from wgrt.errors import DeviceError

# Dawn keeps one list of pending errors for the whole process, so every use of a driver holds this. So does a fork.
LOCK = threading.RLock()

started: list[Any] = []  # the binding module of each driver in use
host_pools: WeakSet[Pool] = WeakSet()  # their buffers lie in memory that a child would share with its parent

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_forked = False
_releases: WeakSet[Any] = WeakSet()
_snapshots: list[tuple[np.ndarray, np.ndarray]] = []


def check_process() -> None:
    if _forked:
        raise DeviceError(
            "This process was forked after the GPU was opened, and cannot use it. "
            "Start workers with the 'spawn' method, or fork before the first session."
        )


def unless_forked(release: Callable[[Any], None]) -> Callable[[Any], None]:
    """A child disarms it. Asking at each release would run Python code, in which a Ctrl-C would be lost."""
    _releases.add(armed := partial(release))
    return armed


def _before() -> None:
    LOCK.acquire()
    shared = (buffer.host for pool in host_pools for buffer in pool.leased())
    _snapshots.extend((memory, memory.copy()) for memory in shared if memory is not None)


def _in_parent() -> None:
    _snapshots.clear()
    LOCK.release()


def _in_child() -> None:
    global _forked
    LOCK.release()
    if _forked or not started:
        return
    _forked = True
    for binding in started:
        binding.libf = None  # which its objects take to mean that the library is gone
    for release in _releases:
        release.__setstate__((id, (), {}, None))
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        # Vulkan drivers have exit handlers that join their threads. Leave before them, once Python has finished.
        libc.on_exit(libc._exit, None)
    _make_private(libc, _snapshots)
    _snapshots.clear()
    host_pools.clear()


def _make_private(libc: Any, snapshots: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    """Put pages of our own under each array, and fill them with what it held at the fork."""
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_FIXED
    for memory, content in snapshots:
        libc.mmap(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size), access, flags, -1, ctypes.c_long())
        memory[:] = content


class _Last:
    """Keeps daemon threads out of the drivers while those are torn down. `atexit` drops it after calling all else."""

    def __del__(self) -> None:
        if not threading.main_thread().is_alive():
            LOCK.acquire()


atexit.register(id, _Last())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
