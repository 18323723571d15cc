"""Drawn inputs suit the models that exporters write."""

import numpy as np
import pytest
from helpers import model, normal

from wgrt.errors import InvalidArgument
from wgrt.tools.case import prepare


@pytest.fixture
def drawn(tmp_path):
    def feeds(inputs, steps="y = Constant<value_float = 0.0>()", outputs="float y", weights=None, **arguments):
        path = tmp_path / "model.onnx"
        path.write_bytes(model(f"({inputs}) => ({outputs}) {{ {steps} }}", **weights or {}))
        return prepare(path, **arguments).feeds

    return feeds


def test_token_ids_cover_the_smallest_table_that_they_index(drawn):
    steps = "same = Cast<to = 6>(ids) a = Gather(large, ids) b = Gather(small, same) y = Add(a, b)"
    arguments = {"weights": {"large": normal(90, 2), "small": normal(30, 2)}, "dims": ["n=2000"]}
    ids = drawn("int64[b, n] ids", steps, **arguments)["ids"]
    assert ids.shape == (1, 2000) and set(ids.flat) == set(range(30))
    assert np.array_equal(drawn("int64[b, n] ids", steps, **arguments)["ids"], ids)
    assert not np.array_equal(drawn("int64[b, n] ids", steps, **arguments, seed=1)["ids"], ids)


@pytest.mark.parametrize("total", ['"past + length"', "total", "?"])
@pytest.mark.parametrize(("dims", "past", "length"), [([], 0, 16), (["past=5", "length=2"], 5, 2)])
def test_a_decoder(total, dims, past, length, drawn):
    inputs = f"""int64[batch, length] input_ids, int64[batch, {total}] attention_mask, bool[1] use_cache_branch,
        int64[batch, length] position_ids, float16[batch, 3, past, 8] past_key"""
    feeds = drawn(inputs, dims=dims)
    assert feeds["attention_mask"].tolist() == [[1] * (past + length)]
    assert feeds["position_ids"].tolist() == [list(range(past, past + length))]
    assert (feeds["past_key"].shape, feeds["past_key"].dtype) == ((1, 3, past, 8), np.float16)
    assert feeds["use_cache_branch"].tolist() == [past > 0]


def test_a_head_of_unstated_width_is_found_in_the_graph(drawn):
    steps = "logits = Gather(table, input_ids) new = Unsqueeze(logits, one) present = Concat<axis = 2>(new, new)"
    inputs = "int64[batch, n] input_ids, float[batch, 1, past, width] past"
    feeds = drawn(inputs, steps, "float[batch, n, 6] logits, float present", {"table": normal(9, 6), "one": [1]})
    assert feeds["past"].shape == (1, 1, 0, 6)


def test_speech_and_images(drawn):
    inputs = """int64[b, n] text, int64[b] text_lengths, float[3] scales, int64 sr, float[?, ?] sound,
        float[2, ?, 8] state, uint8[?, ?, ?, 3] image, float[?, 3, ?, ?] other, string[4] words"""
    feeds = drawn(inputs, dims=["n=9"], shapes=["other=2x3x32x64"])
    assert [feeds[name].tolist() for name in ("text_lengths", "scales", "sr")] == [[9], [1, 1, 1], 16000]
    shapes = [feeds[name].shape for name in ("sound", "state", "image", "other", "words")]
    assert shapes == [(1, 512), (2, 1, 8), (1, 224, 224, 3), (2, 3, 32, 64), (4,)]
    assert (feeds["image"].min(), feeds["image"].max()) == (0, 255)


def test_an_input_of_unknown_rank_needs_a_shape(drawn):
    with pytest.raises(InvalidArgument, match="--shape x="):
        drawn("float[] x")
    assert drawn("float[] x", shapes=["x=[2, 5]"])["x"].shape == (2, 5)
    assert drawn("float[] x", shapes=["x=[]"])["x"].shape == ()


def test_open_channels_are_those_of_the_first_convolution(drawn):
    steps, weights = "same = Cast<to = 1>(x) y = Conv<group = 2>(same, w)", {"w": normal(2, 40, 3)}
    assert drawn("float[batch, bands, frames] x", steps, weights=weights)["x"].shape == (1, 80, 16)
    assert drawn("float[batch, num_channels, height, width] x")["x"].shape == (1, 3, 224, 224)
