"""How reports are spelt, in the terminal, in JSON and in HTML alike."""

from __future__ import annotations

import json
import math
from typing import Any


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: a number that is not finite becomes the string "NaN", "Infinity" or "-Infinity"."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strict, value))
        return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(value), indent=indent)
