"""The operators on strings."""

import numpy as np
import pytest
from onnx import TensorProto
from ops.nodes import compare, run

import wgrt
from wgrt.frontend import patterns

WORDS = np.array(["The", "", " a  b c ", "a.b..c", "the", "Été"], object)


@pytest.mark.parametrize("attributes", [{}, {"maxsplit": 1}, {"delimiter": "."}, {"delimiter": ".", "maxsplit": 2}])
def test_split(device, attributes):
    compare(device, "StringSplit", WORDS.reshape(2, 3), outputs=2, **attributes)
    compare(device, "StringSplit", WORDS[:0], outputs=2, **attributes)


def test_concat_and_match(device):
    compare(device, "StringConcat", WORDS[:, None], WORDS[:2])
    compare(device, "RegexFullMatch", WORDS, pattern=r"\w*[e.].*")


def test_normaliser(device):
    (y,) = run(device, "StringNormalizer", WORDS[None, [0, 4, 5]], stopwords=["THE"], case_change_action="UPPER")
    assert y.tolist() == [["ÉTÉ"]]
    assert run(device, "StringNormalizer", WORDS[[0, 4]], stopwords=["the"], is_case_sensitive=1)[0].tolist() == ["The"]
    assert run(device, "StringNormalizer", WORDS[[0, 4]], stopwords=["the"])[0].tolist() == [""]


def test_casts(device):
    for x in (np.float32([0.1, -3, 1e20, np.nan, -np.inf]), np.int64([2**60 + 1, -5]), np.bool_([1, 0])):
        compare(device, "Cast", x, to=TensorProto.STRING)
    compare(device, "Cast", np.array(["1e-5", "-INF", "NaN", "+3.5"], object), to=TensorProto.FLOAT)
    compare(device, "Cast", np.array(["100.5", "-7"], object), to=TensorProto.INT32)
    with pytest.raises(wgrt.InvalidArgument, match="Cast node 'y0'"):
        run(device, "Cast", WORDS, to=TensorProto.FLOAT)


def test_n_grams_of_strings(device):
    pool = {"pool_strings": ["The", "the", "the", "Été"], "ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2]}
    compare(device, "TfIdfVectorizer", WORDS, mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0, **pool)


@pytest.mark.parametrize("name", patterns._NAMED_CLASSES)
def test_named_classes_of_characters(device, name):
    characters = np.array([*map(chr, range(1, 128)), "é", "€"], object)
    for pattern in (f"[[:{name}:]]", f"[[:^{name}:]]", f"[^[:{name}:]é]", f"[:{name}:]"):
        compare(device, "RegexFullMatch", characters, pattern=pattern)


def test_a_pattern_ignores_case_in_any_script(device):
    compare(device, "RegexFullMatch", WORDS, pattern="(?i)éTÉ|THE")
    with pytest.raises(wgrt.NotImplemented, match="outside ASCII"):
        run(device, "RegexFullMatch", WORDS, pattern=r"(?i)é\w+")
