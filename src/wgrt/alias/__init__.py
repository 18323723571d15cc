"""Make `import onnxruntime` give wgrt, by putting folders at the start of the module search path.

`front/` holds a package of that name. It adds the real package's folder to its own, so the tools in there, such as
`onnxruntime.quantization`, still import. `alone/` holds what programs need of the real package when there is none.
A search path reaches spawned workers and child processes, and costs nothing in those that never import the name.
"""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from pathlib import Path

from wgrt.errors import Error

_FRONT, _ALONE = (str(Path(__file__).parent / name) for name in ("front", "alone"))


def folders() -> list[str]:
    """What goes at the start of the search path."""
    real = PathFinder.find_spec("onnxruntime", [folder for folder in sys.path if folder not in (_FRONT, _ALONE)])
    return [_FRONT] if real and real.has_location else [_FRONT, _ALONE]


def install() -> None:
    """From now on `import onnxruntime` gives wgrt, in this process and in its `multiprocessing` workers."""
    imported = sys.modules.get("onnxruntime")
    if imported and not Path(imported.__file__ or "").is_relative_to(_FRONT):
        raise Error(
            "The real onnxruntime has been imported already, and what imported it would go on using it. "
            "Call wgrt.install() before such imports, or start the program with `wgrt exec`."
        )
    first = folders()
    sys.path[:] = [*first, *(folder for folder in sys.path if folder not in first)]
