"""Give all the kernels of a routine one bind-group layout."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from wgrt.compute.schedule import Compiled
from wgrt.device.textures import DTYPES
from wgrt.errors import InvalidArgument
from wgrt.plan.data import Bound, Dispatch
from wgrt.wgsl.capabilities import Capabilities

Place = tuple[str, bool, int]  # a texture's format or nothing, whether it is written, and its number among its kind


def _places(dispatch: Dispatch) -> dict[Place, Bound]:
    seen: Counter[tuple[str, bool]] = Counter()
    places = {}
    for bound in dispatch.bindings:
        places[bound.texture, bound.writable, seen[bound.texture, bound.writable]] = bound
        seen[bound.texture, bound.writable] += 1
    return places


def with_shared_layout(compiled: Compiled, caps: Capabilities) -> Compiled:
    """The layout has as many bindings of each kind as any kernel. Those that a kernel lacks get a spare tensor."""
    places = sorted({place for dispatch in compiled.stage.dispatches for place in _places(dispatch)})
    if (buffers := sum(not texture for texture, _, _ in places)) > caps.storage_buffers:
        raise InvalidArgument(
            f"With 'shared_layout' the routine binds {buffers} buffers, and the device has {caps.storage_buffers}."
        )
    spares = {place: Bound(slot, place[1], 0, place[0]) for slot, place in enumerate(places, compiled.slots)}

    def widened(dispatch: Dispatch) -> Dispatch:
        own = _places(dispatch)
        numbers = [0, *(1 + places.index(place) for place in own)]
        source = re.sub(r"(?<=@binding\()\d+", lambda found: str(numbers[int(found[0])]), dispatch.source)
        # A pipeline is known by its source, so that must tell the layout.
        return replace(dispatch, source=f"{source}// layout: {places}\n", bindings=tuple((spares | own).values()))

    return replace(
        compiled,
        stage=replace(compiled.stage, dispatches=tuple(map(widened, compiled.stage.dispatches))),
        slots=compiled.slots + len(spares),
        fixed=compiled.fixed | {b.slot: np.zeros((1, 1), DTYPES.get(b.texture, "u4")) for b in spares.values()},
    )
