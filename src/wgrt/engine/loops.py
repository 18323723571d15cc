"""Run a Loop: its body is a model with plans of its own, and what it carries stays on the device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wgrt.device.tensor import Array, to_host
from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes
from wgrt.ir.program import Repeat

RunBody = Callable[[Mapping[str, Any], Mapping[int, bool]], Mapping[int, Any]]


def repeat(task: Repeat, args: Sequence[Array], run_body: RunBody, origin: str) -> list[Array]:
    body = task.body.body
    names = [declared.name for declared in body.inputs]
    trips, going = int(to_host(args[0])), to_host(args[1])
    state, captured = list(args[2 : 2 + task.carried]), args[2 + task.carried :]
    wanted = {number: 1 <= number <= task.carried for number in range(len(body.outputs))}
    scanned: dict[int, list[np.ndarray]] = {number: [] for number in range(1 + task.carried, len(body.outputs))}
    trip = 0
    while trip < trips and (going or not task.tests_condition):
        results = run_body(dict(zip(names, [np.array(trip, np.int64), going, *state, *captured])), wanted)
        if results[0].size != 1 or any(results[1 + k].dtype != value.dtype for k, value in enumerate(state)):
            raise InvalidArgument(f"{origin}: its body must give one bool, then values of the types that it carries.")
        going, state = results[0].reshape(()), [results[1 + k] for k in range(task.carried)]
        for number, slices in scanned.items():
            slices.append(results[number])
            if slices[-1].shape != slices[0].shape:
                raise InvalidArgument(f"{origin}: the shape of {body.outputs[number].name!r} changes between trips.")
        trip += 1
    nothing = (np.empty(body.outputs[k].without_trips(), body.outputs[k].dtype or dtypes.F32) for k in scanned)
    return [*state, *(map(np.stack, scanned.values()) if trip else nothing)]
