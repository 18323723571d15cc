"""Operators on strings, which run on the host, and counting n-grams."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.ops.ordering import compress
from wgrt.frontend.patterns import compile_re2
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, broadcast_shapes, concat, constant, full, iota
from wgrt.ir import dtypes, fold, graph, guards, limits


@dataclass(eq=False, repr=False)
class _Python(graph.Standalone):
    """A function of each element. It takes or gives strings, so it is never a kernel."""

    function: Callable[..., Any]

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(np.frompyfunc(self.function, len(args), 1)(*args), object).astype(self.dtype)
        except (ValueError, OverflowError, TypeError) as error:
            raise errors.InvalidArgument(f"{self.origin} got a value that it cannot use: {error}.") from None


def _each(function: Callable[..., Any], dtype: np.dtype, *operands: Value) -> Value:
    require(dtypes.STRING in (dtype, operands[0].dtype), f"it needs strings, not {operands[0].dtype}")
    shape = broadcast_shapes(*(x.shape for x in operands))
    return Value(fold.finish(_Python(shape, dtype, tuple(x.expand(*shape).node for x in operands), function)))


def format_numbers(x: Value) -> Value:
    if not dtypes.is_float(x.dtype):
        return _each(lambda n: str(int(n)), dtypes.STRING, x)
    return _each(lambda n: f"{n:.8g}".replace("nan", "NaN").replace("inf", "INF"), dtypes.STRING, x.wide())


def parse_numbers(x: Value, like: np.dtype) -> Value:
    """In the widest type of the kind of `like`."""
    if dtypes.is_float(like):
        return _each(float, dtypes.F64, x)
    return _each(lambda text: int(text.partition(".")[0]), like if dtypes.bits(like) == 64 else dtypes.I64, x)


@op("StringConcat")
def string_concat(a: Value, b: Value) -> Value:
    require(a.dtype == b.dtype == dtypes.STRING, "both inputs must be strings")
    return a + b


@op("RegexFullMatch")
def regex_full_match(x: Value, *, pattern: str = "") -> Value:
    compiled = compile_re2(pattern)
    return _each(lambda text: compiled.fullmatch(text) is not None, dtypes.BOOL, x)


@op("StringSplit")
def string_split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    def pieces(text: str) -> list[str]:
        return [] if not text else text.split(delimiter, maxsplit) if delimiter else text.strip().split(None, maxsplit)

    counts = _each(lambda text: len(pieces(text)), dtypes.I64, x)
    places = iota((guards.extent(*fetch.dims(counts.max().maximum(0))),), 0)
    return [_each(lambda text, k: "".join(pieces(text)[k : k + 1]), dtypes.STRING, x.unsqueeze(-1), places), counts]


@op("StringNormalizer")
def string_normalizer(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: list[str] | None = None,
) -> Value:
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    one_of("case_change_action", case_change_action, changes)
    require(x.rank in (1, 2), f"the input has rank {x.rank}, but needs 1 or 2")
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    dropped, words = set(map(key, stopwords or ())), x.reshape(x.shape[-1])
    kept = compress(words, _each(lambda word: key(word) not in dropped, dtypes.BOOL, words))
    kept = kept if kept.size != 0 else constant([""], dtypes.STRING)
    return _each(changes[case_change_action], dtypes.STRING, kept).along(-1, x.rank)


def _occurrences(rows: Value, grams: np.ndarray, step: int) -> Value:
    """How often each n-gram is in each row, with its items `step` apart."""
    length = grams.shape[1]
    shape = (rows.shape[0], 1, guards.extent(rows.shape[1] - (length - 1) * step), length)
    row, _, start, item = graph.axes(shape)
    same = rows.view(shape, [row, start + item * step]).equal(constant(grams[:, None], rows.dtype))
    return same.min(3).cast(dtypes.F32).sum([2, 3], keepdims=False)


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Value:
    one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    require(x.rank in (1, 2), f"the input has rank {x.rank}, but needs 1 or 2")
    require(
        0 < min_gram_length <= max_gram_length and max_skip_count >= 0, "a length or the skip count is out of range"
    )
    pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s or [], dtypes.I64)
    rows = (x.unsqueeze(0) if x.rank == 1 else x).cast(pool.dtype)
    parts = []
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
        require(0 <= start <= end <= len(pool) and (end - start) % length == 0, "ngram_counts does not fit the pool")
        grams = pool[start:end].reshape(-1, length)
        steps = range(1, 2 + max_skip_count * (length > 1)) if min_gram_length <= length <= max_gram_length else ()
        none = full((rows.shape[0], len(grams)), 0, dtypes.F32)
        parts.append(sum((_occurrences(rows, grams, step) for step in steps), none))
    count = len(ngram_indexes)
    require(count == sum(part.shape[1] for part in parts) != 0 and min(ngram_indexes) >= 0, "ngram_indexes is wrong")
    require(max(ngram_indexes) < count + limits.MAX_FOLDED, "ngram_indexes leaves gaps that are too wide")
    sources = np.full(max(ngram_indexes) + 1, count, dtypes.I32)
    sources[ngram_indexes] = range(count)
    y = concat(parts, 1).minimum(1) if mode == "IDF" else concat(parts, 1)
    y = y * constant(weights, dtypes.F32) if weights and mode != "TF" else y
    return y.pad(1, 0, 1).take(1, constant(sources)).reshape(*x.shape[:-1], len(sources))
