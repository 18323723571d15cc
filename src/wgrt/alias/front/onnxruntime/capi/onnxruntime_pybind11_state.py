"""In the place of ONNX Runtime's compiled module: the whole API, with the exceptions."""

import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from wgrt import *  # noqa: F403
from wgrt.alias.names import EXCEPTIONS, NAMES

globals().update(NAMES | EXCEPTIONS)


def __getattr__(name: str) -> Any:
    """`onnxruntime.quantization` packs weights with a few compiled functions. They come from the real package."""
    if name.startswith("quantize_") and (compiled := _compiled()):
        return getattr(compiled, name)
    raise AttributeError(f"module {__name__!r}, which is wgrt, has no attribute {name!r}")


@cache
def _compiled() -> ModuleType | None:
    package, _, own = __name__.rpartition(".")
    spec = PathFinder.find_spec(own, sys.modules[package].__path__[1:])
    if spec is None or spec.loader is None:
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
