"""Make up inputs that a real model accepts. ONNX says nothing of their meaning, so this goes by exporters' names."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wgrt.engine.supply import Supply
from wgrt.errors import InvalidArgument
from wgrt.frontend.model import Body, Declared, Operation
from wgrt.ir import dtypes
from wgrt.session.feeds import no_such
from wgrt.tools.inputs import Feeds

Shape = tuple[int, ...]

LENGTH, SAMPLES, IMAGE_EDGE, COLOURS = 16, 512, 224, 3
MAX_BYTES = 1 << 32  # the limit of one tensor on any device
_KEEP_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand")
_KEEP_SHAPE = ("Cast", "Identity", "Add", "Sub", "Mul", "Div", "QuantizeLinear", "DequantizeLinear")
_WORDS = np.array(["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"], object)


def draw(supply: Supply, given: Feeds, dims: Mapping[str, int], shapes: Mapping[str, Shape], seed: int) -> Feeds:
    """The required inputs that are not `given`. `dims` sets named dimensions, and `shapes` those of whole inputs."""
    interface = supply.interface
    fed = [v for v in interface.inputs if v.name in given or not (v.optional or v.name in interface.initializers)]
    known = {name: array.shape for name, array in given.items() if isinstance(array, np.ndarray)}
    sizes = _Sizes(supply, fed, {**shapes, **known}, dims)
    missing = [declared for declared in fed if declared.name not in given]
    if any(_is_cache(v) and any(isinstance(dim, str) for dim in (v.shape or ())[1::2]) for v in missing):
        sizes.learn_heads()
    rng, feeds = np.random.default_rng(seed), Feeds()
    for declared in missing:
        assert declared.dtype is not None
        shape = sizes.shape(declared)
        if dtypes.nbytes(declared.dtype, shape) > MAX_BYTES:
            raise InvalidArgument(f"Input {declared.name!r} would have the shape {list(shape)}, which is over 4 GiB.")
        items = [
            np.broadcast_to(_values(declared, shape, supply, sizes, rng), shape).astype(declared.dtype, order="C")
            for _ in range(1 + declared.sequence)
        ]
        feeds[declared.name] = items if declared.sequence else items[0]
    return feeds


def _is_cache(declared: Declared) -> bool:
    return declared.name.startswith("past") and len(declared.shape or ()) >= 4


class _Sizes:
    def __init__(
        self, supply: Supply, inputs: list[Declared], shapes: Mapping[str, Shape], dims: Mapping[str, int]
    ) -> None:
        self._supply, self._inputs, self._shapes, self._named = supply, inputs, shapes, dict(dims)
        names = [term for v in inputs for dim in v.shape or () for term in _terms(dim) if not term.isdecimal()]
        if unknown := dims.keys() - names:
            raise no_such("named dimension", min(unknown), dict.fromkeys(names))
        for declared in inputs:
            for dim, size in zip(declared.shape or (), shapes.get(declared.name, ())):
                if not isinstance(dim, str):
                    continue
                if dims.get(dim, size) != size:
                    raise InvalidArgument(f"{dim} is set to {dims[dim]}, but is {size} in input {declared.name!r}.")
                self._named[dim] = size
        cache = next(filter(_is_cache, inputs), None)
        self._caching, self.past = cache is not None, 0 if cache is None else self.shape(cache)[-2]
        first = next((v for v in inputs if v.name == "input_ids"), inputs[0] if inputs else None)
        self.length = self.shape(first)[-1] if first is not None and first.shape else LENGTH

    def learn_heads(self) -> None:
        """A cache may leave open the number and the width of its heads, which only the graph knows."""
        from wgrt.generate.decoder import open_decoder

        declared = {v.name: v.shape or () for v in self._inputs}
        with suppress(InvalidArgument):
            for cache in open_decoder(self._supply.source.path or "").caches:
                pairs = zip(declared[cache.past][1::2], (cache.heads, cache.head))
                self._named.update((dim, size) for dim, size in pairs if isinstance(dim, str))

    def shape(self, declared: Declared) -> Shape:
        if declared.name in self._shapes:
            return self._shapes[declared.name]
        if declared.shape is None:
            raise InvalidArgument(f"Input {declared.name!r} has no rank. Set it, as in --shape {declared.name}=1,16.")
        return tuple(self._size(declared, axis, dim) for axis, dim in enumerate(declared.shape))

    def _size(self, declared: Declared, axis: int, dim: int | str | None) -> int:
        if isinstance(dim, int):
            return dim
        if dim in self._named:
            return self._named[dim]
        rank, terms = len(declared.shape or ()), _terms(dim)
        if _is_cache(declared) and axis == rank - 2:
            return 0
        if "mask" in declared.name and axis == rank - 1 and not self._shared(dim) and self._caching:
            return self.past + self.length
        if len(terms) > 1:
            return sum(int(term) if term.isdecimal() else self._size(declared, axis, term) for term in terms)
        if "batch" in str(dim) or (axis == 0 and rank > 1) or re.fullmatch(r"state|[hc]\d?", declared.name):
            size = 1
        elif axis == 1 and rank > 2 and (channels := _channels(declared.name, self._supply.model.body)):
            size = channels
        elif rank == 4 and "channel" in str(dim):
            size = COLOURS
        else:
            sound = rank == 2 and declared.dtype == dtypes.F32
            size = IMAGE_EDGE if rank == 4 else SAMPLES if sound else LENGTH
        return self._named.setdefault(dim, size) if dim and terms else size

    def _shared(self, dim: str | None) -> bool:
        """Whether an input that is no mask has this dimension."""
        return dim is not None and any(dim in (v.shape or ()) for v in self._inputs if "mask" not in v.name)


def _terms(dim: int | str | None) -> list[str]:
    """The names in a dimension such as `past_length + length`. A question mark is no name."""
    return [term.strip() for term in dim.split("+")] if isinstance(dim, str) and dim != "?" else []


def _values(declared: Declared, shape: Shape, supply: Supply, sizes: _Sizes, rng: np.random.Generator) -> Any:
    assert declared.dtype is not None
    name, kind = declared.name.lower(), dtypes.kind(declared.dtype)
    if kind == "O":
        return _WORDS[rng.integers(len(_WORDS), size=shape)]
    if "mask" in name:
        return 1
    if name == "use_cache_branch":
        return sizes.past > 0
    if kind == "f":  # a few numbers on their own are settings, such as a speed
        return 1 if len(shape) < 2 and math.prod(shape) < 4 else rng.standard_normal(shape, np.float32)
    if "position" in name and shape:
        return sizes.past + np.arange(shape[-1])
    if re.search("token_type|segment", name):
        return 0
    if re.search(r"length|(^|_)lens?$", name):
        return sizes.length
    if re.fullmatch("sr|sampl(e|ing)_rate", name):
        return 16000
    whole_range = dtypes.bits(declared.dtype) <= 8 and kind != "b"
    limit = int(dtypes.limits(declared.dtype)[1]) + 1
    return rng.integers(
        min(_rows(declared.name, supply.model.body) or (limit if whole_range else 2), limit), size=shape
    )


def _readers(name: str, body: Body, through: Collection[str], place: int) -> Iterator[Operation]:
    """The nodes that take an input at this place among theirs, directly or `through` nodes of these types."""
    same = {name}
    for operation in body.operations:
        if operation.op_type in through and operation.inputs[0] in same:
            same.update(operation.outputs)
        elif not same.isdisjoint(operation.inputs[place : place + 1]):
            yield operation


def _rows(name: str, body: Body) -> int | None:
    """Of the smallest table in which the input's values are looked up."""
    rows = [
        body.initializers[op.inputs[0]].shape[op.attributes.get("axis", 0)]
        for op in _readers(name, body, _KEEP_VALUES, place=1)
        if op.op_type in ("Gather", "GatherBlockQuantized") and op.inputs[0] in body.initializers
    ]
    return min((count for count in rows if isinstance(count, int)), default=None)


def _channels(name: str, body: Body) -> int | None:
    """Of a convolution that reads the input."""
    for op in _readers(name, body, _KEEP_SHAPE, place=0):
        if op.op_type == "Conv" and op.inputs[1] in body.initializers:
            return body.initializers[op.inputs[1]].shape[1] * op.attributes.get("group", 1)
    return None
