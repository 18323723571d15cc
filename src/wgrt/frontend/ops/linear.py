"""Matrix products and determinants."""

from __future__ import annotations

from wgrt.frontend.ops.reduction import arg_max
from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, full, iota, matmul, where
from wgrt.ir import dtypes, guards

op("MatMul")(matmul)


def transposed(x: Value, flag: int = 1) -> Value:
    return x.move(-1, -2) if flag and x.rank > 1 else x


@op("Gemm", since=7)
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(b.rank == 2, f"the second operand must be a matrix, but has rank {b.rank}")
    product = _scaled(matmul(transposed(a, transA), transposed(b, transB)), alpha)
    return product if c is None or beta == 0 else product + _scaled(c, beta).expand(*product.shape)


def _scaled(x: Value, factor: float) -> Value:
    return (
        x * factor if dtypes.is_float(x.dtype) or factor == int(factor) else (x.cast(dtypes.F32) * factor).cast(x.dtype)
    )


@op("Det")
def det(x: Value) -> Value:
    """Gaussian elimination with partial pivoting. Each step removes the pivot's row and the first column."""
    require(x.rank >= 2 and guards.same(x.shape[-2], x.shape[-1]), "the matrices must be square")
    rest, result = x.wide(), full((*x.shape[:-2], 1, 1), 1, dtypes.working(x.dtype))
    for left in reversed(range(guards.pin(x.shape[-1]))):
        chosen = arg_max(abs(rest.narrow(-1, 0, 1)), axis=-2).cast(dtypes.I32).minimum(left)
        *batch, row, column = (iota(rest.shape, k) for k in range(rest.rank))
        ordered = rest.gather([*batch, where(row.equal(0), chosen, where(row.equal(chosen), 0, row)), column])
        top, below = ordered.split(-2, [1, left])
        (pivot, others), (leading, block) = top.split(-1, [1, left]), below.split(-1, [1, left])
        result = result * where(chosen.equal(0), pivot, -pivot)
        rest = block - leading / where(pivot.equal(0), 1, pivot) * others
    return result.squeeze([-2, -1]).convert(x.dtype)
