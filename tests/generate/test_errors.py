"""Finding the model and its limits, and what is said when a model or an argument will not do."""

import json

import numpy as np
import pytest
from generate.models import CONTEXT, VOCABULARY, greedy, grouped, lookup, plain, prompt_of
from helpers import model

from wgrt.errors import InvalidArgument, NoSuchFile
from wgrt.generate import Generator

SAME = np.eye(4)


def test_a_prompt_beyond_the_context(shared):
    with pytest.raises(InvalidArgument, match=f"{CONTEXT + 1} tokens, but the model's context holds {CONTEXT}"):
        shared(grouped()).generate(prompt_of(CONTEXT + 1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("config.json", {"max_position_embeddings": 5}),
        ("config.json", {"n_positions": 5}),
        ("genai_config.json", {"model": {"context_length": 5}}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_context_comes_from_the_settings(name, settings, encoding, fresh, tmp_path):
    (tmp_path / name).write_text(json.dumps(settings, indent=1), encoding, newline="\r\n")
    assert fresh(lookup(SAME)).context_length == 5


@pytest.mark.parametrize("text", ["{", "[]", '{"model": 3}'])
def test_broken_settings(text, fresh, tmp_path):
    (tmp_path / "genai_config.json").write_text(text)
    with pytest.raises(InvalidArgument, match=r"genai_config\.json"):
        fresh(lookup(SAME))


def test_a_context_that_nothing_states_ends_in_an_error(shared):
    generator = shared(plain())
    assert generator.context_length is None
    with pytest.raises(InvalidArgument, match="out of range"):
        list(generator.generate(prompt_of(CONTEXT - 3), 10))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(int64[B, S] input_ids) => (logits)", "no cache that wgrt recognises"),
        ("(int64[B, S] input_ids, float[B, 1, P, 1] past) => (logits)", "no cache that wgrt recognises"),
        ("(int64[B, S] input_ids, float[2, B, 1, P, 1] past) => (logits, present)", "no cache that wgrt recognises"),
        ("(int64[B, S] input_ids, float[B, 1, P, 1] past, float[B] image) => (logits, present)", "inputs image"),
    ],
)
def test_a_model_that_is_no_decoder(signature, message, fresh):
    with pytest.raises(InvalidArgument, match=message):
        fresh(model(f"{signature} {{ logits = Cast<to = 1>(input_ids) present = Identity(logits) }}"))


def test_a_present_that_does_not_extend_its_past(fresh):
    data = model(
        """(int64[B, S] input_ids, float[B, 1, P, 1] past) => (logits, present) {
            logits = Gather(table, input_ids)
            present = Identity(past)
        }""",
        table=np.float32(SAME),
    )
    with pytest.raises(InvalidArgument, match="a present has shape"):
        list(fresh(data).generate([1, 2], 2))


def test_finding_the_model(tmp_path, device):
    for missing in tmp_path, tmp_path / "absent.onnx":
        with pytest.raises(NoSuchFile):
            Generator(missing, device)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "config.json").write_text('{"n_positions": 9}')
    (tmp_path / "onnx/a.onnx").write_bytes(lookup(SAME))
    assert Generator(tmp_path, device).context_length == 9
    (tmp_path / "onnx/b.onnx").write_bytes(b"not a model")
    with pytest.raises(InvalidArgument, match=r"several models.*a\.onnx.*b\.onnx"):
        Generator(tmp_path, device)
    assert Generator(str(tmp_path / "onnx/a.onnx"), device).context_length == 9
    (tmp_path / "onnx/model.onnx").write_bytes(lookup(SAME))
    assert Generator(tmp_path, device).context_length == Generator(tmp_path / "onnx", device).context_length == 9
    (tmp_path / "onnx/config.json").write_text('{"n_positions": 7}')
    assert Generator(tmp_path / "onnx/model.onnx", device).context_length == 7


@pytest.mark.parametrize(
    "prompt",
    [[], [[]], [[1], []], [-1], [2**31], [1.0], [True], "text", None, 3, [[[1]]], [1, [2]], [[1], 2]],
    ids=repr,
)
def test_prompts_that_are_not_token_ids(prompt, shared):
    with pytest.raises(InvalidArgument, match="A prompt must be"):
        shared(lookup(SAME)).generate(prompt)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_new_tokens", [-1, 1.5, None]),
        ("temperature", [-1, np.nan, np.inf, "1", None]),
        ("top_k", [-1, 0.5, None]),
        ("top_p", [0, 1.1, np.nan, None]),
        ("repetition_penalty", [0, -1, np.inf, None]),
        ("seed", [-1, 0.5, "a"]),
        ("stop_ids", [2, "</s>", [[2]], None]),
    ],
)
def test_settings_out_of_range(name, values, shared):
    for value in values:
        with pytest.raises(InvalidArgument, match=f"{name} is .* but must be"):
            shared(lookup(SAME)).generate([1], **{name: value})


@pytest.mark.parametrize("export", [plain, grouped])
def test_a_token_outside_the_vocabulary_spoils_nothing(export, shared):
    generator = shared(export())
    with pytest.raises(InvalidArgument, match="out of range"):
        list(generator.generate([1, VOCABULARY, 2], 3))
    assert list(generator.generate([1, 5, 2], 3)) == greedy(export(), [1, 5, 2], 3)


@pytest.mark.parametrize("lacking", [{"positions": False}, {"masked": False}])
def test_unequal_prompts_need_positions_and_a_mask(lacking, shared):
    with pytest.raises(InvalidArgument, match="no position_ids or no attention_mask"):
        shared(plain(**lacking)).generate([[1, 2], [3]])
