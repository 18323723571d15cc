"""The table of operators.

An operator is a function. Its positional parameters are the node's inputs, with None for one that is left out, and its
keyword-only parameters are the attributes. The keywords `opset` and `outputs` receive the model's version of the
domain and the number of outputs that the node asks for.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from wgrt.errors import InvalidGraph

MICROSOFT = "com.microsoft"  # the domain of what ONNX Runtime's optimiser and quantiser write

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    since: int
    lower: Callable[..., Any]
    signature: inspect.Signature


OPERATORS: defaultdict[tuple[str, str], list[Operator]] = defaultdict(list)


def op(*names: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Register a lowering, for the opsets from `since` until another one of the same name takes over."""

    def register(lower: F) -> F:
        for name in names:
            OPERATORS[domain, name].append(Operator(since, lower, inspect.signature(lower)))
        return lower

    return register


def attributes_of(*others: Callable[..., Any]) -> Callable[[F], F]:
    """Say which attributes a lowering takes as `**keywords`, so that any other is refused when the model is loaded."""

    def declare(lower: F) -> F:
        own = [p for p in inspect.signature(lower).parameters.values() if p.kind is not p.VAR_KEYWORD]
        more = [p for other in others for p in inspect.signature(other).parameters.values() if p.kind is p.KEYWORD_ONLY]
        lower.__signature__ = inspect.Signature(own + more)  # type: ignore[attr-defined]
        return lower

    return declare


def find(domain: str, op_type: str, opset: int) -> Operator | None:
    versions = (operator for operator in OPERATORS.get((domain, op_type), ()) if operator.since <= opset)
    return max(versions, key=lambda operator: operator.since, default=None)


def standard(op_type: str, opset: int) -> Operator:
    """For an operator that names another."""
    return present(find("", op_type, opset), f"{op_type} of opset {opset}")


def present(value: T | None, name: str) -> T:
    """For an input that is needed, though one before it may be left out."""
    if value is None:
        raise InvalidGraph(f"it lacks its {name}")
    return value


def require(condition: bool, message: str) -> None:
    """For what must hold whatever the inputs are. The error gets the node's name in front."""
    if not condition:
        raise InvalidGraph(message)


def one_of(name: str, value: Any, allowed: Collection[Any]) -> None:
    require(value in allowed, f"{name} is {value!r}, but must be one of {', '.join(map(repr, allowed))}")
