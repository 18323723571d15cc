"""The templates of Standalone nodes, by the node's class."""

from __future__ import annotations

from collections.abc import Callable

from wgrt.ir.graph import Standalone
from wgrt.ir.kernel import Kernel
from wgrt.wgsl.shader import Launch, Target

Template = Callable[[Kernel, Target], list[Launch]]
TEMPLATES: dict[type[Standalone], Template] = {}


def template(kind: type[Standalone]) -> Callable[[Template], Template]:
    def register(launches: Template) -> Template:
        TEMPLATES[kind] = launches
        return launches

    return register
