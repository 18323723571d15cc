"""Text on both sides of a Generator: the model's tokenizer, its chat template and its stop tokens."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wgrt.errors import Error, InvalidArgument, NoSuchFile
from wgrt.generate.decoder import read_settings

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what a character decodes to while some of its bytes are still to come


class Text:
    def __init__(self, folder: Path) -> None:
        try:
            import tokenizers
        except ImportError:
            raise Error("Text needs the `tokenizers` package. Install wgrt with its extra, `generate`.") from None
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise NoSuchFile(f"There is no {path}, which is needed to turn text into tokens.")
        try:
            self._tokenizer: Any = tokenizers.Tokenizer.from_file(str(path)).compile()
        except Exception as error:  # it raises nothing more specific
            raise InvalidArgument(f"{path} cannot be read: {error}.") from None
        self._folder, self._settings = folder, read_settings(folder, "tokenizer_config.json")

    def stop_ids(self) -> set[int]:
        files = ("generation_config.json", "config.json")
        stated = [read_settings(self._folder, name).get("eos_token_id") for name in files]
        stated.append(read_settings(self._folder, "genai_config.json").get("model", {}).get("eos_token_id"))
        return {token for ids in stated for token in (ids if isinstance(ids, list) else [ids]) if token is not None}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """The conversation so far, ready for the assistant's turn. A template is a program, so it runs in a sandbox."""
        file, template = self._folder / "chat_template.jinja", self._settings.get("chat_template")
        template = file.read_text("utf-8-sig") if file.is_file() else template
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if not template:
            raise InvalidArgument(f"{self._folder} has no chat template, so this model cannot chat.")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        special = {
            k: v["content"] if isinstance(v, dict) else v for k, v in self._settings.items() if k.endswith("_token")
        }
        functions = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            text = sandbox.from_string(template).render(
                special | functions, messages=messages, add_generation_prompt=True
            )
        except jinja2.TemplateError as error:
            raise InvalidArgument(f"The chat template failed: {error}.") from None
        return self.encode(text, add_special_tokens=False)

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that the tokens add to the prompt. Each is decoded behind the one before, which decides its spaces."""
        before, pending = prompt[-1:], []
        for token in tokens:
            pending.append(token)
            if not (piece := self._added(before, pending)).endswith(_UNFINISHED):
                yield piece
                before, pending = pending, []
        yield self._added(before, pending)

    def _added(self, before: list[int], tokens: list[int]) -> str:
        return self._tokenizer.decode(before + tokens)[len(self._tokenizer.decode(before)) :]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
