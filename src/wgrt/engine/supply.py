"""Where a model's plans come from: the disk cache, or else the compiler, which is imported only when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from wgrt.engine import cache
from wgrt.frontend.model import Interface, Model, Shapes
from wgrt.frontend.overrides import Overrides
from wgrt.frontend.registry import Operator
from wgrt.frontend.source import PathOrBytes, Source
from wgrt.haste import hurrying
from wgrt.ir import guards
from wgrt.ir.graph import Node
from wgrt.plan.data import Plan
from wgrt.plan.matching import admits
from wgrt.wgsl.capabilities import Capabilities

MAX_TRIED = 8  # cached plans, for a run that the session's own do not suit


@dataclass(frozen=True)
class Supplied:
    plan: Plan
    weights: dict[int, Node]
    save: Callable[[], None] = lambda: None


class Supply:
    """`variant` is whatever, besides the files, makes the model what it is. Without one, nothing is cached."""

    def __init__(self, source: Source, read: Callable[[], Model], variant: object = None) -> None:
        self.source, self._read = source, read
        folder = None if variant is None else cache.folder("plans")
        self._shelf = folder and cache.Shelf(folder, source, variant)
        self._ones: set[str] = set()
        self._ahead: dict[str, Any] = {}

    @staticmethod
    def of(model: Model) -> Supply:
        return Supply(model.source, lambda: model)

    def part(self, model: Model) -> Supply:
        """For a model that one of these plans holds, as it does a loop's body."""
        return Supply(self.source, lambda: model, self._shelf and self._shelf.variant_for(model))

    @cached_property
    @hurrying()
    def model(self) -> Model:
        self.source.check_unchanged()
        return self._read()

    @cached_property
    def interface(self) -> Interface:
        if self._shelf and isinstance(found := self._shelf.get("interface"), Interface):
            return found
        interface = self.model.interface()
        if self._shelf:
            self._shelf.put("interface", interface)
        return interface

    @cached_property
    def first_shapes(self) -> Shapes:
        """Of the first run of the last session. Their shaders can be compiled while the weights upload."""
        return (self._shelf and self._shelf.get("shapes")) or {}

    def note_first_shapes(self, shapes: Shapes) -> None:
        if self._shelf and shapes != self.first_shapes:
            self._shelf.put("shapes", shapes)

    @hurrying()
    def read_ahead(self) -> Interface:
        """Do what needs no device, while that opens: read the plan that was used last, or else the model."""
        interface, shelf = self.interface, self._shelf
        for name in shelf.names("plan")[:2] if shelf else ():  # one may only say that the plan is deferred
            self._ahead[name] = shelf and shelf.get(name)
            if isinstance(self._ahead[name], tuple):
                break
        else:
            import_module("wgrt.engine.compiler")
        return interface

    @hurrying()
    def plan(self, caps: Capabilities, shapes: Shapes | None, reported: Mapping[str, int]) -> Supplied:
        """For a run with these input shapes and reported numbers, or for the likely runs. See `compile_model`."""
        self.source.check_unchanged()
        shelf, device = self._shelf, f"plan{cache.name_of(caps)}"
        name = device if shapes is None else f"{device}-{cache.name_of(shapes, reported)}"
        for other in [] if not shelf else [name] if shapes is None else self._likeliest(shelf, name):
            match self._ahead.pop(other, None) or (shelf and shelf.get(other)):
                case (Plan() as plan, weights) if shapes is None or admits(plan, shapes, reported):
                    return Supplied(plan, weights)
                case "deferred":
                    raise guards.NeedsHints
        from wgrt.engine.compiler import compile_model

        try:
            made = compile_model(self.model, caps, shapes, reported, self._ones)
        except guards.NeedsHints:
            if shelf:
                shelf.put(name, "deferred")
            raise
        return Supplied(*made, lambda: shelf.put(name, made)) if shelf else Supplied(*made)

    @staticmethod
    def _likeliest(shelf: cache.Shelf, name: str) -> list[str]:
        """A plan suits many shapes besides those that it was compiled for."""
        return sorted(shelf.names(name.partition("-")[0] + "-"), key=name.__ne__)[:MAX_TRIED]


def open_model(
    path_or_bytes: PathOrBytes,
    operators: Mapping[tuple[str, str], Operator] | None = None,
    dimensions: Mapping[str, int] | None = None,
    overrides: Overrides | None = None,
) -> Supply:
    """With the user's own operators, and with numbers for some of the named dimensions of its inputs."""
    source, own, fixed = Source(path_or_bytes, overrides), dict(operators or {}), dict(dimensions or {})

    def read() -> Model:
        from wgrt.frontend import loader, support

        model = replace(loader.read_model(source), operators=own).with_dimensions(fixed)
        support.check(model)
        return model

    unhashed = own or source.overrides.files or source.overrides.tensors
    return Supply(source, read, None if unhashed else sorted(fixed.items()))
