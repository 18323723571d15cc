import numpy as np
import pytest
from helpers import assert_close, check, is_software, kernels_run, normal, reference, templates_run
from networks import masked_attention
from tile_tables import label, tiles_of

import wgrt
from wgrt.kernels.attention import choose, core, decode, on_units

pytestmark = pytest.mark.usefixtures("checked_accesses")


def draw(batch, queries, keys, depth, width, dtype=np.float32):
    """The first query sees only the last key, so whole tiles of its row are masked."""
    mask = np.where(normal(batch, 1, queries, keys) > 0.5, -np.inf, 0).astype(dtype)
    mask[:, :, 0], mask[..., -1] = -np.inf, 0
    shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width)}
    return {"mask": mask} | {n: normal(batch, 2, *s, dtype=dtype, seed=ord(n)) for n, s in shapes.items()}


def force(tile, monkeypatch):
    def only(kernel, caps):
        if not (layout := choose.layout_of(kernel, tile, caps)):
            pytest.skip("the rules never choose a tile that does not fit")
        return [(0, layout)]

    monkeypatch.setattr(choose, "ladder_of", only)


def ragged(tile):
    return [(1, tile.queries, tile.keys), (2, 2, 1), (2, tile.queries + 1, 3 * tile.keys + 1), (1, 3, tile.keys - 1)]


@pytest.mark.parametrize("tile", tiles_of(choose, core.Tile), ids=label)
def test_a_tile_at_ragged_lengths(tile, every_device, monkeypatch):
    force(tile, monkeypatch)
    runs = [draw(*lengths, 12, 8) for lengths in ragged(tile)]
    session = check(masked_attention("float", 12, 8), *runs, providers=every_device)
    assert kernels_run(session, runs[0])[1:] == [f"attention {tile.queries}x{tile.keys}"]


@pytest.mark.parametrize(("kind", "name"), [("float16", "units"), ("float", "halves")])
@pytest.mark.parametrize(("depth", "width"), [(7, 12), (24, 45), (64, 64), (80, 128)])
@pytest.mark.parametrize("tile", tiles_of(choose, on_units.Tile), ids=label)
def test_a_tile_on_matrix_units(tile, depth, width, kind, name, device_named, monkeypatch):
    if is_software(device_named("dawn")) and depth > (24 if tile.queries == 32 else 7):
        pytest.skip("a software adapter takes up to a minute to compile it")
    force(tile, monkeypatch)
    lengths = [*ragged(tile), (1, 5, on_units.CHUNK + 70)]
    runs = [draw(*x, depth, width, np.float32 if kind == "float" else np.float16) for x in lengths]
    session = check(masked_attention(kind, depth, width), *runs, providers=device_named("dawn"))
    assert kernels_run(session, runs[0])[1:] == [f"attention {name} {tile.queries}x{tile.keys}"]


def rising(feeds):
    feeds["mask"] += 0.3 * np.arange(feeds["mask"].shape[-1], dtype=np.float32)


def tiny_queries_and_huge_keys(feeds):
    feeds["q"] *= 1e-20
    feeds["k"] *= 1e20


def values_of_every_magnitude(feeds):
    feeds["v"] *= 10.0 ** np.linspace(-30, 30, feeds["v"].shape[-2], dtype=np.float32)[:, None]
    feeds["mask"][..., 1, 100:] = -np.inf


def rubbish_under_the_mask(feeds):
    feeds["mask"][..., 3::7] = -np.inf
    feeds["k"][:, :, 3::7] = feeds["v"][:, :, 3::7] = 1e30


def values_of_zero(feeds):
    feeds["v"][:, :, :150] = 0


@pytest.mark.parametrize(
    "change", [rising, tiny_queries_and_huge_keys, values_of_every_magnitude, rubbish_under_the_mask, values_of_zero]
)
def test_halves_are_as_accurate_as_float32_in_every_row(change, device_named, monkeypatch):
    force(choose.ON_UNITS[0], monkeypatch)
    feeds = draw(1, 9, 700, 16, 16)
    change(feeds)
    session = wgrt.InferenceSession(masked_attention("float", 16, 16), providers=device_named("dawn"))
    (got,), (want,) = session.run(None, feeds), reference(masked_attention("float", 16, 16)).run(None, feeds)
    assert (abs(got - want).max(-1) <= 2e-5 * abs(want).max(-1)).all()


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("operand", "qkv")
def test_halves_carry_infinities_and_nan(operand, special, device_named, monkeypatch):
    force(choose.ON_UNITS[0], monkeypatch)
    feeds = draw(1, 9, 70, 16, 16)
    feeds["mask"][:], feeds[operand][0, 0, 3, 5] = 0, special
    check(masked_attention("float", 16, 16), feeds, providers=device_named("dawn"))


@pytest.mark.parametrize(("depth", "width"), [(2, 1), (7, 5), (64, 64), (80, 33), (128, 128), (256, 256), (260, 4)])
def test_heads_of_any_size(depth, width, both_drivers):
    check(masked_attention("float", depth, width), draw(1, 19, 37, depth, width), providers=both_drivers)


@pytest.mark.parametrize(("kind", "depth", "width"), [("float", 64, 64), ("float", 7, 5), ("float16", 16, 24)])
def test_one_query_against_any_number_of_keys(kind, depth, width, every_device):
    runs = []
    for keys in (1, decode.KEYS, decode.KEYS + 1, decode.LONG, decode.LONG + 1, 5 * decode.SPAN + 3):
        feeds = draw(2, 2, keys, depth, width, np.float32 if kind == "float" else np.float16)
        # One batch sees only its last key, and the other most of them.
        runs.append(feeds | {"q": feeds["q"][:, :, :1], "mask": feeds["mask"][0, 0].reshape(2, 1, 1, keys)})
    session = check(masked_attention(kind, depth, width, queries=1), *runs, providers=every_device)
    assert kernels_run(session, runs[0]) == ["attention decode"]


def test_float16_without_matrix_units(device):
    check(masked_attention("float16", 16, 6), draw(2, 21, 70, 16, 6, np.float16), providers=device)


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_row_that_sees_no_key(cleaned, both_drivers):
    """It is NaN under a mask of -inf, unless the model cleans that up, and uniform under the lowest finite float."""
    after = "bad = IsNaN(soft) weights = Where(bad, zero, soft)" if cleaned else "weights = Identity(soft)"
    feeds = draw(1, 5, 45, 12, 8)
    feeds["mask"][:, :, 1], feeds["mask"][:, :, 2] = -np.inf, np.finfo(np.float32).min
    session = check(masked_attention("float", 12, 8, after), feeds, providers=both_drivers)
    assert templates_run(session, feeds) == ["rows", "attention"]


def test_scores_far_beyond_the_range_of_exp(both_drivers):
    feeds = draw(1, 4, 100, 12, 8)
    feeds["mask"][:] = 1000 * np.arange(100) - 5e4
    (y,) = wgrt.InferenceSession(masked_attention("float", 12, 8), providers=both_drivers).run(None, feeds)
    assert_close(y, np.repeat(feeds["v"][:, :, -1:], 4, 2))


def causal(feeds, fill, ahead):
    """Each query sees as many keys as its number, and `ahead` more."""
    queries, keys = feeds["mask"].shape[-2:]
    feeds["mask"][:] = np.where(np.tri(queries, keys, ahead, bool), 0, fill)
    return feeds


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("tile", [choose.FEW[0], choose.ON_UNITS[1]], ids=label)
def test_a_tile_of_queries_stops_at_its_last_key(tile, fill, device_named, monkeypatch):
    force(tile, monkeypatch)
    # With -3, the first queries see no key: under a finite mask they attend to all, and not only to their tile's.
    runs = [causal(draw(2, 70, 130, 16, 16), fill, ahead) for ahead in (-3, 0, 1, 31, 32, 33, 60)]
    session = check(masked_attention("float", 16, 16), *runs, providers=device_named("dawn"))
    (want,) = session.run(None, runs[1])
    runs[1]["v"][:, :, 96:] = np.nan  # which a weight of zero would not keep out
    np.testing.assert_array_equal(session.run(None, runs[1])[0], want)
