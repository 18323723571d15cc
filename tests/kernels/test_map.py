import numpy as np
import pytest
from helpers import check, model, normal, templates_run

import wgrt

pytestmark = pytest.mark.usefixtures("checked_accesses")


def test_every_tail_and_workgroup_edge(every_device):
    data = model("(float[R, C] x, float[C] row, float[R, 1] column) => (y) { t = Mul(x, row) y = Sub(t, column) }")
    shapes = [(r, c) for r in (1, 2, 3, 5) for c in range(1, 9)] + [(1, c) for c in range(1021, 1030)] + [(67, 129)]
    runs = [{"x": normal(r, c), "row": normal(c), "column": normal(r, 1, seed=1)} for r, c in shapes]
    assert templates_run(check(data, *runs, providers=every_device), runs[0]) == ["map"]


@pytest.mark.parametrize("width", [3, 4, 6, 8])
def test_vector_loads_through_views_that_shift_them(width, every_device):
    data = model(
        f"""(float[R, {width}] x) => (y) {{
            padded = Pad(x, pads, fill)
            joined = Concat<axis = 1>(padded, x, padded)
            y = Slice(joined, start, end, one)
        }}""",
        pads=[0, width % 4 or 4, 0, width // 2],
        fill=np.float32(7),
        start=[width - 4 if width > 4 else 0],
        end=[99],
        one=[1],
    )
    check(data, *({"x": normal(rows, width)} for rows in (1, 2, 75)), providers=every_device)


def test_negative_indices_count_from_the_end(every_device):
    data = model(
        """(float[A, B, 4] x, int64[N] at, int32[A, N, 4] each, int64[N, 2] pairs) => (rows, elements, points) {
            rows = Gather<axis = -2>(x, at)
            elements = GatherElements<axis = -2>(x, each)
            points = GatherND(x, pairs)
        }"""
    )
    rng = np.random.default_rng(0)
    runs = [
        {
            "x": normal(a, b, 4),
            "at": np.arange(-b, b),
            "each": rng.integers(-b, b, (a, 2 * b, 4), np.int32),
            "pairs": rng.integers([-a, -b], [a, b], (2 * b, 2)),
        }
        for a, b in [(3, 7), (1, 1)]
    ]
    check(data, *runs, providers=every_device)


@pytest.mark.parametrize("kind", ["float", "float16", "int64"])
@pytest.mark.parametrize(
    ("dims", "perm", "shapes"),
    [
        ("R, C", [1, 0], [(1, 1), (31, 33), (64, 32), (7, 130)]),
        ("N, 68, 76", [0, 2, 1], [(1, 68, 76), (3, 68, 76)]),
        ("2, 24, H, 20", [0, 2, 3, 1], [(2, 24, 1, 20), (2, 24, 5, 20)]),
        ("2, H, 12, 24", [0, 3, 1, 2], [(2, 1, 12, 24), (2, 5, 12, 24)]),
    ],
)
def test_transposes_at_the_edges_of_their_patches(kind, dims, perm, shapes, both_drivers):
    data = model(f"({kind}[{dims}] x) => (y, z) {{ t = Transpose<perm = {perm}>(x) y = Add(t, t) z = Neg(x) }}")
    dtype = "float32" if kind == "float" else kind
    session = wgrt.InferenceSession(data, providers=both_drivers)
    for shape in shapes:
        x = (normal(*shape) * 100).astype(dtype)
        y, z = session.run(None, {"x": x})
        np.testing.assert_array_equal(y, 2 * x.transpose(perm))
        np.testing.assert_array_equal(z, -x)
