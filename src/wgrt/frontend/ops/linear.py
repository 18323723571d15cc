"""Matrix products."""

from __future__ import annotations

from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, matmul
from wgrt.ir import dtypes

op("MatMul")(matmul)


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
    require(a.rank == b.rank == 2, f"the operands must be matrices, but have ranks {a.rank} and {b.rank}")
    product = _scaled(matmul(a.move(0, 1) if transA else a, b.move(0, 1) if transB else b), alpha)
    return product if c is None or beta == 0 else product + _scaled(c, beta).expand(*product.shape)


def _scaled(x: Value, factor: float) -> Value:
    return (
        x * factor if dtypes.is_float(x.dtype) or factor == int(factor) else (x.cast(dtypes.F32) * factor).cast(x.dtype)
    )
