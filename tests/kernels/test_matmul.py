"""Matvec, every tile of the matrix product, and the matrix units."""

import numpy as np
import pytest
from helpers import assert_close, check, context_of, is_software, kernels_run, model, normal, templates_run
from tile_tables import label, tiles_of

import wgrt
from wgrt.engine.supply import open_model
from wgrt.ir import build
from wgrt.kernels.matmul import core, halves, integers, on_units, split, tiles
from wgrt.plan.matching import admits
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits

pytestmark = pytest.mark.usefixtures("checked_accesses")

AFFINE = "({0}[B, M, {1}] a, {0}[B, {1}, {2}] b, {0}[{2}] bias) => (y) {{ t = MatMul(a, b) y = Add(t, bias) }}"
ON_UNITS = [tile for tile in tiles_of(tiles, on_units.Tile) if type(tile) is on_units.Tile]
SMALLEST_ON_UNITS = min(ON_UNITS, key=lambda tile: tile.m * tile.n * tile.k)


def force(tile, providers, monkeypatch):
    caps = context_of(providers).caps
    if isinstance(tile, on_units.Tile) and caps.matrix is None:
        pytest.skip("the adapter has no matrix units")
    if not tile.fits(caps):
        pytest.skip("the rules never choose a tile that does not fit")
    monkeypatch.setattr(tiles, "for_matmul", lambda kernel, caps: [(0, tile)])


def sweep(session, shapes, dtype):
    """Small whole numbers make every sum exact, so one wrong or missing term shows."""
    for batch, m, k, n in shapes:
        rng = np.random.default_rng([m, k, n])
        a, b, bias = (rng.integers(-2, 3, shape).astype(np.float32) for shape in [(batch, m, k), (batch, k, n), n])
        feeds = {"a": a.astype(dtype), "b": b.astype(dtype), "bias": bias.astype(dtype)}
        np.testing.assert_array_equal(session.run(None, feeds)[0], (a @ b + bias).astype(dtype), strict=True)
    return kernels_run(session, feeds)


def ragged(tile):
    m, k, n = tile.m, tile.k, tile.n
    return [
        (1, m, k, n),
        (2, m + 1, k + 1, n + 1),
        (1, m - 1, 3 * k - 1, n - 1),
        (3, 9, 1, 1),
        (2, 2 * m + 3, 5, 2 * n + 2),
    ]


@pytest.mark.parametrize("tile", tiles_of(tiles, core.Tile), ids=label)
def test_a_tile_at_ragged_edges(tile, every_device, monkeypatch):
    force(tile, every_device, monkeypatch)
    session = wgrt.InferenceSession(model(AFFINE.format("float", "K", "N")), providers=every_device)
    assert any(f"{tile.m}x{tile.n}" in name for name in sweep(session, ragged(tile), np.float32))


@pytest.mark.parametrize("tile", tiles_of(tiles, core.Tile), ids=label)
@pytest.mark.parametrize(("kind", "extra"), [("float", 0), ("float16", 4)])
def test_a_tile_with_vector_loads(tile, kind, extra, both_drivers, monkeypatch):
    force(tile, both_drivers, monkeypatch)
    k, n = 3 * tile.k + extra, 2 * tile.n + extra
    session = wgrt.InferenceSession(model(AFFINE.format(kind, k, n)), providers=both_drivers)
    names = sweep(session, [(2, m, k, n) for m in (9, tile.m, tile.m + 1)], "f4" if kind == "float" else "f2")
    assert any(f"{tile.m}x{tile.n}" in name for name in names)


@pytest.mark.parametrize("tile", ON_UNITS, ids=label)
def test_a_tile_on_matrix_units(tile, device_named, monkeypatch):
    if is_software(device_named("dawn")) and tile.m * tile.n > 64 * 64:
        pytest.skip("a software adapter takes minutes to compile a tile this large")
    force(tile, device_named("dawn"), monkeypatch)
    k, n = 2 * tile.k + 8, tile.n + 8
    session = wgrt.InferenceSession(model(AFFINE.format("float16", k, n)), providers=device_named("dawn"))
    names = sweep(session, [(2, m, k, n) for m in (9, tile.m, 2 * tile.m + 1)], np.float16)
    assert any("units" in name for name in names)


def test_matrix_units_at_ragged_edges(device_named, monkeypatch):
    force(SMALLEST_ON_UNITS, device_named("dawn"), monkeypatch)
    session = wgrt.InferenceSession(model(AFFINE.format("float16", "K", "N")), providers=device_named("dawn"))
    assert any("units" in name for name in sweep(session, ragged(SMALLEST_ON_UNITS), np.float16))


@pytest.fixture(params=[halves.Tile(32, 32, 32, 2, 2), *tiles_of(tiles, halves.Tile)], ids=label)
def on_halves(request, device_named, monkeypatch):
    """A tile, and a session that computes an affine map with it."""
    if is_software(device_named("dawn")) and request.param.m > 32:
        pytest.skip("a software adapter takes minutes to compile a tile this large")
    force(request.param, device_named("dawn"), monkeypatch)
    return request.param, wgrt.InferenceSession(model(AFFINE.format("float", "K", "N")), providers=device_named("dawn"))


def test_halves_at_ragged_edges_and_across_chunks(on_halves):
    tile, session = on_halves
    long = [(2, 33, halves.CHUNK + extra, 35) for extra in (0, 1, halves.CHUNK + 40)]
    assert any("halves" in name for name in sweep(session, ragged(tile) + long, np.float32))


def spread(count, decades):
    return np.logspace(-decades, decades, count, dtype=np.float32)


SCALINGS = {
    "ordinary": lambda a, b: (a, b * 0.02),
    "all of one sign": lambda a, b: (abs(a), abs(b)),
    "past float16": lambda a, b: (a * 1e20, b * 1e-25),
    "below float16": lambda a, b: (a * 1e-15, b * 1e-15),
    "rows and columns apart": lambda a, b: (a * spread(len(a), 15)[:, None], b * spread(b.shape[1], 15)),
    "features apart": lambda a, b: (a * spread(len(b), 5), b / spread(len(b), 5)[:, None]),
    "one dead filter": lambda a, b: (a, b * np.where(np.arange(b.shape[1]) == 3, 1e-30, 1).astype(np.float32)),
}


@pytest.mark.parametrize("scaling", SCALINGS)
def test_halves_are_as_accurate_as_floats(on_halves, scaling):
    """In every element. One product of float16 would be off by 1e-3, and one long sum on matrix units by 3e-5."""
    a, b = SCALINGS[scaling](normal(45, 4096), normal(4096, 37))
    (y,) = on_halves[1].run(None, {"a": a[None], "b": b[None], "bias": np.zeros(37, np.float32)})
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (abs(y[0] - a @ b) / (np.sqrt(a**2 @ b**2) + abs(a @ b))).max() < 1e-5


def test_halves_carry_infinities_and_nan(on_halves):
    a, b = normal(1, 45, 70), normal(1, 70, 37)
    a[0, 3, 5], a[0, 9, 1], b[0, 2, 7], a[0, 20] = np.inf, -np.inf, np.nan, 0
    (y,) = on_halves[1].run(None, {"a": a, "b": b, "bias": np.zeros(37, np.float32)})
    np.testing.assert_allclose(y, a @ b, atol=2e-5, equal_nan=True)


@pytest.mark.parametrize("tile", [integers.Tile(32, 32, 32, 2, 2), *tiles_of(tiles, integers.Tile)], ids=label)
@pytest.mark.parametrize(("k", "n"), [("K", "N"), (1000, 136), (2100, 44)])
def test_bytes_on_matrix_units_are_exact(tile, k, n, device_named, monkeypatch):
    """Even where a sum is far past what float32 can count."""
    if is_software(device_named("dawn")) and tile.m > 32:
        pytest.skip("a software adapter takes minutes to compile a tile this large")
    force(tile, device_named("dawn"), monkeypatch)
    data = model(f"(int8[B, M, {k}] a, int8[B, {k}, {n}] b) => (y) {{ y = MatMulInteger(a, b) }}")
    session, rng = wgrt.InferenceSession(data, providers=device_named("dawn")), np.random.default_rng(0)
    for batch, m, depth, columns in [*ragged(tile), (1, 9, 5001, 7)] if k == "K" else [(2, tile.m + 1, k, n)]:
        a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(batch, m, depth), (batch, depth, columns)])
        a[:, 0], a[:, 1], b[..., 0], b[..., -1] = -128, 127, -128, 127
        feeds = {"a": a, "b": b}
        np.testing.assert_array_equal(session.run(None, feeds)[0], a.astype(np.int32) @ b, strict=True)
    assert any("integers" in name for name in kernels_run(session, feeds))


@pytest.mark.parametrize("tile", ON_UNITS, ids=label)
@pytest.mark.parametrize(("bits", "zeros", "extra"), [(4, "", 0), (4, ", zeros", 8), (8, ", zeros", 24), (2, "", 16)])
def test_weights_of_few_bits_on_matrix_units(tile, bits, zeros, extra, device_named, monkeypatch):
    if is_software(device_named("dawn")) and tile.m * tile.n * tile.k > 32 * 32 * 128:
        pytest.skip("a software adapter takes minutes to compile a tile this large")
    force(tile, device_named("dawn"), monkeypatch)
    k, n, rng = 4 * tile.k + extra, 2 * tile.n + extra + (extra > 8), np.random.default_rng(0)
    blocks = -(-k // 32)
    data = model(
        f"""(float16[M, {k}] a) => (y) {{
            y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = {bits}, block_size = 32>(a, codes, scales{zeros})
        }}""",
        codes=rng.integers(0, 256, (n, blocks, 4 * bits), np.uint8),
        scales=normal(n, blocks, dtype=np.float16, scale=2.0**-bits),
        zeros=rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8),
    )
    runs = [{"a": normal(m, k, dtype=np.float16)} for m in (9, tile.m + 1)]
    (name,) = kernels_run(check(data, *runs, providers=device_named("dawn")), runs[0])
    assert "unpacking" in name


@pytest.mark.parametrize("channels", [3, 8])
def test_a_convolution_on_matrix_units(channels, device_named, monkeypatch, unchained):
    """Its padded windows are copied as they are packed in memory, four or eight values at a time."""
    force(SMALLEST_ON_UNITS, device_named("dawn"), monkeypatch)
    data = model(
        f"(float16[1, {channels}, 11, 9] x) => (y) {{ y = Conv<pads = [1, 0, 1, 2], strides = [2, 1]>(x, w) }}",
        w=normal(12, channels, 3, 3, dtype=np.float16),
    )
    feeds = {"x": normal(1, channels, 11, 9, dtype=np.float16)}
    assert any("units" in name for name in kernels_run(check(data, feeds, providers=device_named("dawn")), feeds))


@pytest.mark.parametrize("columns", ["N", 1, 24])
def test_few_rows(columns, every_device):
    session = wgrt.InferenceSession(model(AFFINE.format("float", "K", columns)), providers=every_device)
    widths = (1, 7, 130) if columns == "N" else (columns,)
    shapes = [(2, m, k, n) for m in (build.FEW_ROWS, 1) for k in (1, 63, 64, 65, 1500) for n in widths]
    assert not any(name.startswith("matmul") for name in sweep(session, shapes, np.float32))


def test_the_rules_cover_every_number_of_rows(device):
    data = model("(float[M, 20] a) => (y) { y = MatMul(a, w) }", w=normal(20, 136))
    runs = [{"a": normal(rows, 20)} for rows in (1, 4, 5, 17, 130, 1100, 9000, 40000)]
    assert templates_run(check(data, *runs, providers=device), runs[-1]) == ["matmul"]


def test_operands_may_be_transposed_and_broadcast(every_device):
    data = model(
        """(float[K, M] a, float[N, K] b, float[3, 1, M, K] c, float[2, K, N] d) => (turned, stretched) {
            turned = Gemm<transA = 1, transB = 1, alpha = 0.5>(a, b)
            stretched = MatMul(c, d)
        }"""
    )
    runs = [
        {"a": normal(k, m), "b": normal(n, k), "c": normal(3, 1, m, k), "d": normal(2, k, n)}
        for m, k, n in [(33, 18, 7), (6, 3, 40)]
    ]
    check(data, *runs, providers=every_device)


def test_padding_past_the_edge_does_not_turn_an_infinity_into_nan(both_drivers):
    data = model("(float[M, K] a, float[K, N] b) => (y) { y = MatMul(a, b) }")
    a, b = np.ones((9, 5), np.float32), np.ones((5, 6), np.float32)
    a[-1, -1] = b[-1, -1] = np.inf
    check(data, {"a": a, "b": b}, providers=both_drivers)


@pytest.mark.parametrize("rows", [1, 9])
def test_float16_products_are_summed_in_float32(rows, every_device):
    """In float16 the sum would stall at 2048 terms of this size."""
    data = model(f"(float16[{rows}, 6000] a) => (y) {{ y = MatMul(a, w) }}", w=np.full((6000, 8), 0.75, np.float16))
    (y,) = wgrt.InferenceSession(data, providers=every_device).run(None, {"a": np.ones((rows, 6000), np.float16)})
    assert_close(y, np.full((rows, 8), 4500, np.float16))


@pytest.mark.parametrize(("rows", "columns"), [(9, 12), (1, 1), (2, 7)])
def test_few_results_of_a_very_long_sum_are_split(rows, columns, both_drivers):
    data = model(f"(float[2, {rows}, K] a, float[2, K, {columns}] b) => (y) {{ p = MatMul(a, b) y = Relu(p) }}")
    runs = [{"a": normal(2, rows, k) + 1, "b": normal(2, k, columns) + 1} for k in (8191, 8192, 20001)]
    session = check(data, *runs, providers=both_drivers)
    assert [len(kernels_run(session, feeds)) for feeds in runs] == [1, 2, 2]


@pytest.mark.parametrize("depth", [halves.CHUNK + 1, 1536])
def test_a_long_sum_is_split_to_fill_the_cores(depth, device_named, monkeypatch):
    """The number of parts follows the sizes of each run."""
    force(halves.Tile(32, 32, 32, 2, 2), device_named("dawn"), monkeypatch)
    monkeypatch.setattr(split, "SOME_RESULTS", 1000)
    session = wgrt.InferenceSession(model(AFFINE.format("float", depth, 40)), providers=device_named("dawn"))
    shapes = [(1, 24), (1, 25), (3, 100), (1, 500), (1, 33 * 32), (1, 33 * 32 + 1)]
    assert [len(sweep(session, [(*shape, depth, 40)], np.float32)) for shape in shapes] == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize("rows", [3, 20])
def test_a_product_over_many_open_dimensions(rows, both_drivers):
    """The estimates of its `k` and of its columns are past any real size."""
    data = model(
        f"""(float[{rows}, 16, D, H, W] x) => (gram, mixed) {{
            flat = Flatten<axis = 1>(x)
            turned = Transpose(flat)
            gram = MatMul(flat, turned)
            mixed = MatMul(gram, flat)
        }}"""
    )
    check(data, {"x": normal(rows, 16, 3, 4, 5)}, providers=both_drivers)


def test_a_split_that_is_not_chosen_sets_no_limit_on_the_rows():
    """Its parts together would be several times the result, which here takes most of the largest buffer."""
    caps = Capabilities(True, True, True, MatrixUnits(16, 32), 49152, 1024, 16, 1 << 31, 1 << 32)
    supply = open_model(model("(float[M, 1152] a, float[1152, 4096] b) => (y) { y = MatMul(a, b) }"))
    shapes = {"a": (200_000, 1152), "b": (1152, 4096)}
    assert admits(supply.plan(caps, shapes, {}).plan, shapes, {})
