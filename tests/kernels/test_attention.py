import numpy as np
import pytest
from helpers import assert_close, check, context_of, kernels_run, normal, templates_run
from networks import masked_attention
from tile_tables import label, tiles_of

import wgrt
from wgrt.kernels import attention, decode, tiles

pytestmark = pytest.mark.usefixtures("checked_accesses")


def draw(batch, queries, keys, depth, width, dtype=np.float32):
    """The first query sees only the last key, so whole tiles of its row are masked."""
    mask = np.where(normal(batch, 1, queries, keys) > 0.5, -np.inf, 0).astype(dtype)
    mask[:, :, 0], mask[..., -1] = -np.inf, 0
    shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width)}
    return {"mask": mask} | {n: normal(batch, 2, *s, dtype=dtype, seed=ord(n)) for n, s in shapes.items()}


def force(tile, providers, monkeypatch):
    if not tile.rows and context_of(providers).caps.matrix is None:
        pytest.skip("the adapter has no matrix units")

    def choose(kernel, caps):
        layout = attention.Layout.of(kernel, tile, None if tile.rows else caps.matrix)
        if not layout.fits(caps):
            pytest.skip("the rules never choose a tile that does not fit")
        return [(0, layout)]

    monkeypatch.setattr(tiles, "for_attention", choose)


def ragged(tile):
    return [(1, tile.queries, tile.keys), (2, 2, 1), (2, tile.queries + 1, 3 * tile.keys + 1), (1, 3, tile.keys - 1)]


@pytest.mark.parametrize("tile", [tile for tile in tiles_of(attention.Tile) if tile.rows], ids=label)
def test_a_tile_at_ragged_lengths(tile, every_device, monkeypatch):
    force(tile, every_device, monkeypatch)
    runs = [draw(*lengths, 12, 8) for lengths in ragged(tile)]
    session = check(masked_attention("float", 12, 8), *runs, providers=every_device)
    assert kernels_run(session, runs[0]) == [f"attention {tile.queries}x{tile.keys}"]


@pytest.mark.parametrize("tile", [tile for tile in tiles_of(attention.Tile) if not tile.rows], ids=label)
def test_a_tile_on_matrix_units(tile, device_named, monkeypatch):
    force(tile, device_named("dawn"), monkeypatch)
    runs = [draw(*lengths, 24, 24, np.float16) for lengths in ragged(tile)]
    (name,) = kernels_run(check(masked_attention("float16", 24, 24), *runs, providers=device_named("dawn")), runs[0])
    assert name.startswith("attention units")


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
    assert templates_run(session, feeds) == ["attention"]


def test_scores_far_beyond_the_range_of_exp(both_drivers):
    feeds = draw(1, 4, 100, 12, 8)
    feeds["mask"][:] = 1000 * np.arange(100) - 5e4
    (y,) = wgrt.InferenceSession(masked_attention("float", 12, 8), providers=both_drivers).run(None, feeds)
    assert_close(y, np.repeat(feeds["v"][:, :, -1:], 4, 2))
