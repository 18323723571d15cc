"""`wgrt generate`, with a tokenizer of single bytes and a model that recites a line."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from generate.models import lookup
from helpers import python
from typer.testing import CliRunner

from wgrt.cli.main import app
from wgrt.errors import InvalidArgument, NoSuchFile
from wgrt.generate import Generator
from wgrt.generate.text import Text

END = 256
LINE = ">ab €é!"  # no byte comes twice, so each decides the next
TEMPLATE = """\
{{ bos_token }}{% for message in messages %}
{{ message.role }}:{{ message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}>{% endif %}"""


def tokenizer(**settings):
    """A byte's id is its value."""
    special = {"id": END, "content": "<end>", "special": True}
    special |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"<end>": END}
    return {
        "version": "1.0",
        "added_tokens": [special],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
        **settings,
    }


def save(folder, name, content, encoding="utf-8", newline="\n"):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    (folder / name).write_text(text, encoding, newline=newline)


SETTINGS = {
    "tokenizer.json": tokenizer(),
    "tokenizer_config.json": {"bos_token": None, "eos_token": {"content": "<end>"}, "chat_template": TEMPLATE},
    "config.json": {"eos_token_id": END, "n_positions": 200},
}


@pytest.fixture
def folder(tmp_path, device):
    table = np.zeros((END + 1, END + 1))
    for before, after in pairwise([*LINE.encode(), END]):
        table[before, after] = 9
    (tmp_path / "model.onnx").write_bytes(lookup(table))
    for name, content in SETTINGS.items():
        save(tmp_path, name, content)
    return tmp_path


@pytest.fixture
def prompts(monkeypatch, device):
    """The text of each prompt that the command's Generator is given. It runs on the tests' device."""
    seen = []

    class Watched(Generator):
        def generate(self, ids, *args, **settings):
            seen.append(bytes(token if token != END else ord("$") for token in ids).decode())
            return super().generate(ids, *args, **settings)

    monkeypatch.setattr("wgrt.generate.Generator", lambda path: Watched(path, device))
    return seen


def command(*arguments, typed=""):
    return CliRunner().invoke(app, ["generate", *map(str, arguments)], typed, catch_exceptions=False)


def test_it_continues_a_prompt_and_reports_its_speed(folder, prompts):
    result = command(folder, "xa")
    assert (result.stdout, prompts) == ("b €é!\n", ["xa"])
    assert re.search(r"\[8 tokens, \d+ tokens a second\]", result.stderr)


def test_a_character_that_is_cut_short(folder, prompts):
    assert command(folder / "model.onnx", "b", "--max-new-tokens", 2).stdout == " \N{REPLACEMENT CHARACTER}\n"


def test_a_prompt_that_ends_in_a_character_of_several_tokens(folder, prompts):
    assert command(folder, "€").stdout == "é!\n"


def test_sampling_options_reach_the_generator(folder, prompts):
    def drawn(*options):
        return command(folder, ">", "--max-new-tokens", 12, "--temperature", 50, *options).stdout

    assert drawn("--seed", 1) == drawn("--seed", 1) != drawn("--seed", 2)
    assert drawn("--top-k", 1) == drawn("--top-p", 0.001) == LINE[1:] + "\n"


def test_a_chat_keeps_its_history(folder, prompts):
    result = command(folder, "one", "--chat", "--system", "rule", typed="\ntwo\r\n")
    assert result.stdout == "ab €é!\n" * 2
    assert prompts == ["system:rule$\nuser:one$\n>", "system:rule$\nuser:one$\nassistant:ab €é!$\nuser:two$\n>"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\r\n")])
def test_files_saved_on_windows(encoding, newline, folder, prompts):
    for name, content in (SETTINGS | {"chat_template.jinja": "!" + TEMPLATE}).items():
        save(folder, name, content, encoding, newline)
    assert (command(folder, "--chat", typed="one\n").stdout, prompts) == ("ab €é!\n", ["!user:one$\n>"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("generation_config.json", {"eos_token_id": [1, END]}),
        ("genai_config.json", {"model": {"eos_token_id": END}}),
        ("tokenizer_config.json", {"eos_token": "<end>"}),
    ],
)
def test_where_the_stop_token_is_stated(name, settings, tmp_path):
    save(tmp_path, "tokenizer.json", tokenizer())
    save(tmp_path, name, settings)
    assert END in Text(tmp_path).stop_ids()


def test_a_tokenizer_neither_cuts_nor_pads_a_prompt(tmp_path):
    cut = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    pad = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<0x00>"}
    save(tmp_path, "tokenizer.json", tokenizer(truncation=cut, padding=pad))
    assert Text(tmp_path).encode("abcde") == list(b"abcde")


def test_what_templates_may_use(folder):
    template = (
        "{% generation %}{{ messages[0] | tojson }}{% endgeneration %}{% for m in messages %}{% break %}{% endfor %}"
    )
    named = [{"name": "tools", "template": ""}, {"name": "default", "template": template}]
    save(folder, "tokenizer_config.json", {"chat_template": named})
    ids = Text(folder).encode_chat([{"role": "user", "content": "<é>"}])
    assert bytes(ids).decode() == '{"role": "user", "content": "<é>"}'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ range(10 ** 9) }}", "too big"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ 1 + messages[0].content }}", "unsupported operand"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_the_template_runs_in_a_sandbox(template, message, folder):
    save(folder, "chat_template.jinja", template)
    with pytest.raises(InvalidArgument, match=f"The chat template failed.*{message}"):
        Text(folder).encode_chat([{"role": "user", "content": "one"}])


@pytest.mark.parametrize(
    ("name", "content", "arguments", "message"),
    [
        ("tokenizer.json", "{}", ["a"], "tokenizer.json cannot be read"),
        ("tokenizer_config.json", "{}", ["a", "--chat"], "no chat template"),
        ("chat_template.jinja", "é", ["a", "--chat"], "not UTF-8"),
        ("config.json", '{"n_positions": 2}', ["abc"], "context holds 2"),
        ("config.json", '{"n_positions": Infinity}', ["a"], "n_positions.*is Infinity, not a whole number"),
        ("config.json", '{"eos_token_id": ["2"]}', ["a"], "eos_token_id.*not a whole number"),
        ("tokenizer_config.json", '{"chat_template": ["a"]}', ["a", "--chat"], "no chat template"),
        ("config.json", "{}", [], "Give a prompt"),
        ("config.json", "{}", ["a", "--system", "rule"], "--system is for a chat"),
        ("config.json", "{}", ["a", "--top-p", 2], "top_p is 2"),
    ],
)
def test_errors(name, content, arguments, message, folder, prompts):
    save(folder, name, content, "latin-1")
    with pytest.raises(InvalidArgument, match=message):
        command(folder, *arguments)


def test_missing_files(folder):
    with pytest.raises(NoSuchFile, match="absent"):
        command(folder / "absent", "a")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(NoSuchFile, match=r"tokenizer\.json"):
        command(folder, "a")


def test_an_output_that_cannot_hold_every_character(folder):
    code = f"import sys; from wgrt.cli.main import main; sys.argv[1:] = ['generate', {str(folder)!r}, 'a']; main()"
    result = python(code, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stdout) == (0, "b ??!\n")


def test_a_chat_from_a_file_that_notepad_saved(folder, prompts):
    command(folder, "--chat", typed="one\r\n".encode("utf-8-sig"))
    assert prompts == ["user:one$\n>"]


@pytest.mark.parametrize(("arguments", "typed"), [(["--chat"], b"caf\xe9\n"), (["caf\udce9"], b"")])
def test_text_in_another_encoding(arguments, typed, folder, prompts):
    with pytest.raises(InvalidArgument, match="cannot be read at the byte 0xe9"):
        command(folder, *arguments, typed=typed)


def test_a_context_of_minus_one_is_no_limit(folder, device):
    save(folder, "config.json", {"max_position_embeddings": -1})
    assert Generator(folder, device).context_length is None
