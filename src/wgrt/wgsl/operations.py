"""The WGSL for each operation of `ir.evaluate.OPERATIONS`. Helper functions are in library.wgsl."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wgrt.ir import dtypes
from wgrt.ir.evaluate import PREDICATES
from wgrt.wgsl import types

# {0}, {1} and {2} are the operands, {T} is their type, {U} is u32 as wide, and {N} is the suffix of a vector helper.
_ANY = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rem": "{0} - {0} / {1} * {1}",  # Vulkan leaves `%` undefined for negative operands
    "neg": "-{0}",
    "abs": "abs({0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "equal": "{0} == {1}",
    "less": "({0} < {1})",
    "less_equal": "{0} <= {1}",
    "not": "~{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shl": "select({0} << ({U}({1}) & {U}(31u)), {T}(), {U}({1}) > {U}(31u))",
}
_FLOAT = {
    **{op: op + "({0})" for op in ("floor", "ceil", "round", "sqrt", "exp")},
    **{op: "float_" + op + "{N}({0})" for op in ("erf", "tanh", "sin", "cos", "atan", "log", "log1p", "expm1")},
    "div_exact": "exact_quotient{N}({0}, {1})",
    "min": "float_min{N}({0}, {1})",
    "max": "float_max{N}({0}, {1})",
    "pow": "float_pow({0}, {1})",
    "rem": "float_rem({0}, {1})",
    "isnan": "is_nan{N}({0})",
    "equal": "({0} == {1}) & ordered{N}({0}, {1})",
    "less": "({0} < {1}) & ordered{N}({0}, {1})",
    "less_equal": "({0} <= {1}) & ordered{N}({0}, {1})",
}
_BY_KIND = {
    "f": _FLOAT,
    "i": {"pow": "int_pow({0}, {1})", "shr": "{0} >> min({U}({1}), {U}(31u))"},
    "u": {
        "neg": "{T}() - {0}",
        "pow": "word_pow({0}, {1})",
        "shr": "select({0} >> ({1} & {U}(31u)), {T}(), {1} > {U}(31u))",
    },
    "b": {"not": "!{0}", "xor": "{0} != {1}", "min": "{0} & {1}", "max": "{0} | {1}"},
}
# {S} is `u` for uint64.
_WIDE = {
    **{op: "long_" + op + "({0}, {1})" for op in ("add", "sub", "mul", "shl")},
    **{op: "{S}long_" + op + "({0}, {1})" for op in ("less", "shr", "pow")},
    "div": "{S}long_divide({0}, {1}).xy",
    "rem": "{S}long_divide({0}, {1}).zw",
    "neg": "long_sub(vec2u(), {0})",
    "abs": "long_negate_if({0}, {S}long_less({0}, vec2u()))",
    "min": "select({1}, {0}, {S}long_less({0}, {1}))",
    "max": "select({0}, {1}, {S}long_less({0}, {1}))",
    "equal": "all({0} == {1})",
    "less_equal": "!{S}long_less({1}, {0})",
}


def takes_vectors(op: str, result: np.dtype) -> bool:
    """For operands that are not 64 bits wide."""
    rounds = op == "cast" and result != dtypes.F32
    return op not in ("pow", "bitcast") and not (dtypes.is_float(result) and (op == "rem" or rounds))


def apply(op: str, args: Sequence[str], operand: np.dtype, result: np.dtype, lanes: int = 1) -> str:
    """An expression for `op` on names or literals that all have `lanes` components."""
    if op == "cast":
        return _cast(args[0], operand, result, lanes)
    if op == "bitcast":
        return _bitcast(args[0], operand, result)
    if op == "where":
        return f"select({args[2]}, {args[1]}, {args[0]})"
    kind = dtypes.kind(operand)
    pattern = (_WIDE if types.is_wide(operand) else _BY_KIND[kind]).get(op) or _ANY[op]
    text = pattern.format(
        *args,
        T=types.name(operand, lanes),
        U=types.name(dtypes.U32, lanes),
        N=lanes if lanes > 1 else "",
        S="u" * (kind == "u"),
    )
    return text if op in PREDICATES else _wrap(text, result)


def _wrap(text: str, dtype: np.dtype) -> str:
    """Integers narrower than their register wrap around."""
    bits = dtypes.bits(dtype)
    return f"extractBits({text}, 0u, {bits}u)" if dtypes.kind(dtype) in "iu" and bits < 32 else text


def _bitcast(x: str, source: np.dtype, target: np.dtype) -> str:
    if dtypes.bits(source) < 32:
        return types.decode(f"{types.encode(x, source)} | {types.OPAQUE_ZERO}", 0, target)
    return x if types.is_wide(source) else f"bitcast<{types.name(target)}>({x})"


def _cast(x: str, source: np.dtype, target: np.dtype, lanes: int) -> str:
    old, new = dtypes.kind(source), dtypes.kind(target)
    name, unsigned = types.name(target, lanes), types.name(dtypes.U32, lanes)
    if types.is_wide(target):
        if types.is_wide(source):
            return x
        return {"f": f"long_from_float({x})", "i": f"long_from_int({x})"}.get(old, f"vec2u(u32({x}), 0u)")
    if types.is_wide(source):
        text = {"f": f"{'u' * (old == 'u')}long_to_float({x})", "b": f"any({x} != vec2u())"}.get(new, f"{name}({x}.x)")
    elif old == "f" and new == "b":
        text = f"(bitcast<{unsigned}>({x}) & {unsigned}(0x7fffffffu)) != {unsigned}()"
    elif old == "f" and new == "u" and dtypes.bits(target) < 32:
        text = f"{name}({types.name(dtypes.I32, lanes)}({x}))"
    else:
        text = f"{name}({x})"
    if new == "f" and target != dtypes.F32:
        return types.decode(f"{types.encode(text, target)} | {types.OPAQUE_ZERO}", 0, target)
    return _wrap(text, target)
