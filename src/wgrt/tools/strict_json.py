"""JSON that any reader takes, and a reader that takes nothing ambiguous."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so they are written as strings


def to_json(value: Any, indent: int | None = None) -> str:
    """A number that is not finite becomes one of `NOT_FINITE`."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strict, value))
        return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(value), indent=indent)


def from_json(text: str | bytes) -> Any:
    """Its ValueError says where the text is wrong."""

    def unique(pairs: Sequence[tuple[str, Any]]) -> Mapping[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise ValueError(f"it has the key {repeated[0]!r} twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        found = f"where it has {rest!r}" if rest else "where it ends"
        raise ValueError(f"{error.msg} at line {error.lineno}, column {error.colno}, {found}") from None
