"""Show the source of each shader that is compiled, to those who ask for it."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wgrt.plan.data import Dispatch


def show(dispatch: Dispatch) -> None:
    """In the log at the debug level, and as a file in the folder that WGRT_SHADER_FOLDER names."""
    logging.getLogger("wgrt").debug("compiling\n%s", dispatch.source)
    if folder := os.environ.get("WGRT_SHADER_FOLDER"):
        source = dispatch.source.encode()
        name = "-".join([*re.findall(r"\w+", dispatch.name[:60], re.ASCII), hashlib.sha256(source).hexdigest()[:8]])
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{name}.wgsl").write_bytes(source)
