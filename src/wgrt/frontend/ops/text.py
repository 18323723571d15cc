"""Counting n-grams."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, concat, constant, full
from wgrt.ir import dtypes, graph, guards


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
    sources = np.full(max(ngram_indexes) + 1, count, dtypes.I32)
    sources[ngram_indexes] = range(count)
    y = concat(parts, 1).pad(1, 0, 1).take(1, constant(sources))
    y = y.minimum(1) if mode == "IDF" else y
    y = y * constant(weights, dtypes.F32).fit(0, len(sources), 1) if weights and mode != "TF" else y
    return y.reshape(*x.shape[:-1], len(sources))
