"""Profiles: what each kernel computed and how long it took on the GPU, as records and as a Chrome trace."""

from __future__ import annotations

import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wgrt.device.timing import Timed, collecting
from wgrt.errors import InvalidArgument
from wgrt.files import replacing
from wgrt.frontend.tensors import type_name
from wgrt.ir import dtypes
from wgrt.session.providers import WEBGPU

if TYPE_CHECKING:
    from wgrt.plan.data import Tensor

GPU_TRACK = 0  # the `tid` of kernels in a trace
MAX_RECORDS = 1_000_000  # of kernels, and of spans; a server that is left profiling must not fill its memory


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor that a kernel reads or writes, in the layout in which it is stored."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return dtypes.nbytes(self.dtype, self.shape)

    def __str__(self) -> str:
        return f"{_fields(self.dtype) or self.dtype.name}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class KernelRun:
    """One dispatch. Times are in seconds, and `start` counts from the start of the profile."""

    name: str  # its template and tile, or the name of the user's kernel
    nodes: tuple[str, ...]  # the ONNX nodes that it computes, each as "MatMul node 'name'"
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    start: float
    seconds: float
    flops: int
    nbytes: int  # read and written; an element counts once, however often it is loaded
    source: str = field(repr=False)

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def bytes_per_second(self) -> float:
        return self.nbytes / self.seconds if self.seconds else 0.0


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of the host's time, such as one `model_run`."""

    name: str
    start: float
    seconds: float
    thread: int


class Profile:
    """What `wgrt.profile()` gives. `kernels` is complete when its block has ended."""

    def __init__(self) -> None:
        self.start_time_ns, self._origin = time.time_ns(), time.perf_counter()
        self.spans: list[Span] = []
        self._timings: list[Timed] = []

    @contextmanager
    def recording(self) -> Iterator[Profile]:
        """Add what this thread runs inside the block."""
        token = _profiles.set((*_profiles.get(), self))
        with collecting() as timings:
            try:
                yield self
            finally:
                _profiles.reset(token)
                self._add(self._timings, timings)

    @staticmethod
    def _add(records: list[Any], new: Sequence[Any]) -> None:
        room = MAX_RECORDS - len(records)
        if 0 < room <= len(new):
            logging.getLogger("wgrt").warning("wgrt: the profile is full, with %d records.", MAX_RECORDS)
        records += new[: max(room, 0)]

    @property
    def kernels(self) -> list[KernelRun]:
        return [_kernel_run(timed, self._origin) for timed in self._timings]

    def trace(self) -> list[dict[str, Any]]:
        """Chrome trace events, with the fields of ONNX Runtime's."""
        events = [_event("Session", span.name, span, span.thread, {}) for span in self.spans]
        events += [_event("Node", f"{k.name}_kernel_time", k, GPU_TRACK, _arguments(k)) for k in self.kernels]
        return sorted(events, key=lambda event: event["ts"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace, for Perfetto or chrome://tracing."""
        with replacing(Path(path)) as new:
            new.write_text("[\n" + ",\n".join(map(json.dumps, self.trace())) + "\n]\n")


class Trace:
    """The profile of a session with `enable_profiling`. It is written when it is ended or dropped, or at exit."""

    def __init__(self, prefix: str) -> None:
        self.profile, self._name = Profile(), _new_file(prefix)
        self._write = weakref.finalize(self, _save_in, os.getpid(), self.profile, os.path.abspath(self._name))

    def is_open(self) -> bool:
        return self._write.alive

    def end(self) -> str:
        """The file's name the first time, and "" after that."""
        name = self._name if self.is_open() else ""
        self._write()
        return name


def _new_file(prefix: str) -> str:
    """Named by the millisecond, as in ONNX Runtime, and by a later one if another session has taken that."""
    moment = datetime.now()
    while True:
        name = f"{prefix}_{moment:%Y-%m-%d_%H-%M-%S}_{moment.microsecond // 1000:03}.json"
        try:
            Path(name).touch(exist_ok=False)
            return name
        except FileExistsError:
            moment += timedelta(milliseconds=1)
        except OSError as error:
            raise InvalidArgument(f"The profile cannot be written to {name}: {error.strerror}.") from None


def _save_in(process: int, recorded: Profile, path: str) -> None:
    if process == os.getpid():  # and not in a forked child
        recorded.save(path)


_profiles: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
_NOTHING = nullcontext()


def profile() -> AbstractContextManager[Profile]:
    """Time every kernel that this thread runs inside the block: those of sessions, generators and `wgrt.compute`."""
    return Profile().recording()


def span(name: str, trace: Trace | None) -> AbstractContextManager[None]:
    """Record the block in a session's trace, and note the time that it takes in every profile that is recording."""
    own = trace.profile if trace and trace.is_open() else None
    return _span(name, own) if own or _profiles.get() else _NOTHING


@contextmanager
def _span(name: str, own: Profile | None) -> Iterator[None]:
    with own.recording() if own else _NOTHING:
        start = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - start
            for each in _profiles.get():
                each._add(each.spans, [Span(name, start - each._origin, seconds, threading.get_native_id())])


def _kernel_run(timed: Timed, origin: float) -> KernelRun:
    from wgrt.ir import symbolic as sym

    dispatch, sizes = timed.dispatch, dict(timed.sizes)

    def operands(tensors: Sequence[Tensor]) -> tuple[Operand, ...]:
        return tuple(Operand(x.dtype, tuple(int(sym.evaluate(dim, sizes)) for dim in x.shape)) for x in tensors)

    inputs, outputs = operands(dispatch.reads), operands(dispatch.writes)
    parts = {slot: int(sym.evaluate(count, sizes)) for slot, count in dispatch.parts}
    flops, nbytes = int(sym.evaluate(dispatch.flops, sizes)), 0
    for tensor, x in zip(dispatch.reads + dispatch.writes, inputs + outputs):
        nbytes += min(x.nbytes, dtypes.nbytes(x.dtype, (parts[tensor.slot],))) if tensor.slot in parts else x.nbytes
    times = timed.start - origin, timed.seconds
    return KernelRun(dispatch.name, dispatch.origins, inputs, outputs, *times, flops, nbytes, dispatch.source)


def _event(category: str, name: str, when: Span | KernelRun, track: int, arguments: dict[str, Any]) -> dict[str, Any]:
    times = {"dur": round(1e6 * when.seconds, 3), "ts": round(1e6 * when.start, 3)}
    return {"cat": category, "pid": os.getpid(), "tid": track, **times, "ph": "X", "name": name, "args": arguments}


def _arguments(kernel: KernelRun) -> dict[str, Any]:
    return {
        "op_name": "+".join(dict.fromkeys(node.partition(" ")[0] for node in kernel.nodes)) or kernel.name,
        "provider": WEBGPU,
        "nodes": list(kernel.nodes),
        "input_type_shape": list(map(_type_shape, kernel.inputs)),
        "output_type_shape": list(map(_type_shape, kernel.outputs)),
        "output_size": str(sum(x.nbytes for x in kernel.outputs)),
        "flops": kernel.flops,
        "bytes": kernel.nbytes,
        "gflop_per_s": round(kernel.flops_per_second / 1e9, 3),
        "gb_per_s": round(kernel.bytes_per_second / 1e9, 3),
    }


def _type_shape(operand: Operand) -> dict[str, list[int]]:
    """As ONNX Runtime writes it, `{"float": [2, 3]}`."""
    return {_fields(operand.dtype) or type_name(operand.dtype)[len("tensor(") : -1]: list(operand.shape)}


def _fields(dtype: np.dtype) -> str:
    """What stands for the name of a struct or a texture."""
    return ", ".join(dtype.names or ())
