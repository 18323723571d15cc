"""Text on both sides of a Generator: the model's tokenizer, its chat template and its stop tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wgrt.errors import Error, InvalidArgument, NoSuchFile
from wgrt.generate.settings import read_settings, stated_stop_ids

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what a character decodes to while some of its bytes are still to come
_UNDECODED = re.compile("[\ud800-\udfff]")  # how Python holds the bytes of an argument or of stdin that are no text
_LONGEST_CHARACTER = 4  # bytes, each of which may be a token


class Text:
    def __init__(self, folder: Path) -> None:
        try:
            import tokenizers
        except ImportError:
            raise Error("Text needs the `tokenizers` package. Install wgrt with its extra, `generate`.") from None
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise NoSuchFile(f"There is no {path}, which is needed to turn text into tokens.")
        source = _read(path)
        try:
            self._tokenizer: Any = tokenizers.Tokenizer.from_str(source).compile()
        except Exception as error:  # it raises nothing more specific
            raise InvalidArgument(f"{path} cannot be read: {error}.") from None
        self._folder, self._settings = folder, read_settings(folder, "tokenizer_config.json")
        named = {name: token for name, token in self._settings.items() if name.endswith("_token")}
        texts = {name: token.get("content") if isinstance(token, dict) else token for name, token in named.items()}
        self._special = {name: text for name, text in texts.items() if isinstance(text, str)}

    def stop_ids(self) -> set[int]:
        named = self._tokenizer.token_to_id(self._special["eos_token"]) if "eos_token" in self._special else None
        return stated_stop_ids(self._folder) | ({named} if named is not None else set())

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """A tokenizer may have been saved with the padding and truncation of its training, so both are off."""
        if stray := _UNDECODED.search(text):
            raise InvalidArgument(f"The text cannot be read at the byte {ord(stray[0]) & 255:#x}. Save it as UTF-8.")
        encoding = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, padding=None, truncation=None)
        return list(encoding.ids)

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """The conversation so far, ready for the assistant's turn. A template is a program, so it runs in a sandbox."""
        file, template = self._folder / "chat_template.jinja", self._settings.get("chat_template")
        template = _read(file) if file.is_file() else template
        if isinstance(template, list):
            named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
            template = next(named, {}).get("template")
        if not template or not isinstance(template, str):
            raise InvalidArgument(f"{self._folder} has no chat template, so this model cannot chat.")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
        )
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes for HTML
        functions = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            text = sandbox.from_string(template).render(
                self._special | functions, messages=messages, add_generation_prompt=True
            )
        except Exception as error:  # a program can raise anything
            raise InvalidArgument(f"The chat template failed: {str(error).rstrip('.')}.") from None
        return self.encode(text, add_special_tokens=False)

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that the tokens add to the prompt. Each is decoded behind the last, which decides its spaces."""
        tails = (prompt[-count:] for count in range(1, _LONGEST_CHARACTER + 1))
        before = next((tail for tail in tails if _UNFINISHED not in self._tokenizer.decode(tail)), prompt[-1:])
        pending = []
        for token in tokens:
            pending.append(token)
            if not (piece := self._added(before, pending)).endswith(_UNFINISHED):
                yield piece
                before, pending = pending, []
        yield self._added(before, pending)

    def _added(self, before: list[int], tokens: list[int]) -> str:
        return self._tokenizer.decode(before + tokens)[len(self._tokenizer.decode(before)) :]


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8 text.") from None


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
