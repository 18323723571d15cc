"""`wgrt generate`: continue a prompt, or chat."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from wgrt.cli import display
from wgrt.errors import InvalidArgument
from wgrt.tools import progress


def generate(
    model: Annotated[Path, typer.Argument(help="A folder with an ONNX model and its tokenizer.json, or the model.")],
    prompt: Annotated[str | None, typer.Argument(help="The text to continue, or the first message of a chat.")] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="Use the chat template, and read more turns from stdin.")
    ] = False,
    system: Annotated[str | None, typer.Option(help="The system message of a chat.")] = None,
    max_new_tokens: int = 256,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0.0,
    top_k: Annotated[int, typer.Option(help="0 sets no limit.")] = 0,
    top_p: float = 1.0,
    repetition_penalty: float = 1.0,
    seed: Annotated[int | None, typer.Option(min=0)] = None,
) -> None:
    """Generate text with a language model."""
    from wgrt.generate import Generator
    from wgrt.generate.settings import locate
    from wgrt.generate.text import Text

    if not chat and (not prompt or system is not None):
        raise InvalidArgument("Give a prompt, or --chat. --system is for a chat.")
    with display.working():
        progress.info("Compiling %s", model)
        text = Text(locate(model)[1])
        generator, stop_ids = Generator(model), text.stop_ids()

    def answer(ids: list[int]) -> str:
        tokens = generator.generate(
            ids,
            max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop_ids=stop_ids,
        )
        times: list[float] = []
        pieces = []
        for piece in text.stream(ids, _timed(tokens, times)):
            print(piece, end="", flush=True)
            pieces.append(piece)
        print()
        # The first two tokens wait for the prompt, and for shaders if this is the first answer.
        speed = f", {(len(times) - 2) / (times[-1] - times[1]):.0f} tokens a second" if len(times) > 3 else ""
        print(f"[{len(times)} tokens{speed}]", file=sys.stderr)
        return "".join(pieces)

    if not chat:
        answer(text.encode(prompt or ""))
        return
    messages = [] if system is None else [{"role": "system", "content": system}]
    for turn in _turns(prompt):
        messages.append({"role": "user", "content": turn})
        messages.append({"role": "assistant", "content": answer(text.encode_chat(messages))})


def _timed(tokens: Iterator[int], times: list[float]) -> Iterator[int]:
    for token in tokens:
        times.append(time.perf_counter())
        yield token


def _turns(first: str | None) -> Iterator[str]:
    if first:
        yield first
    if isinstance(sys.stdin, io.TextIOWrapper):  # so that bytes which are no text reach the tokenizer's check
        sys.stdin.reconfigure(errors="surrogateescape")
    with suppress(EOFError):
        while True:
            if line := input("> " if sys.stdin.isatty() else "").removeprefix("\N{BYTE ORDER MARK}").strip():
                yield line
