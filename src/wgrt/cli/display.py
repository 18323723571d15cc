"""Reports go to standard output, and progress to standard error if that is a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from wgrt.tools import Report, progress
from wgrt.tools.strict_json import to_json

LISTED_INPUTS = 6


@contextmanager
def working() -> Iterator[None]:
    """Show a spinner, the step that the tools are at, and the time so far."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("")

        def show_step(record: logging.LogRecord) -> bool:
            bar.update(task, description=printable(record.getMessage()), refresh=True)
            return False

        progress.setLevel(logging.INFO)
        progress.addFilter(show_step)
        try:
            yield
        finally:
            progress.removeFilter(show_step)
            progress.setLevel(logging.NOTSET)


def show(report: Report, as_json: bool, as_text: Callable[[Report], Iterable[str]]) -> None:
    print(to_json(report, indent=2) if as_json else "\n".join(map(printable, as_text(report))))


def printable(text: str) -> str:
    """A model's names cannot move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def heading(report: Report) -> Iterator[str]:
    yield f"{report['model']} on {report['adapter']}, through {report['driver']}"
    inputs = report["inputs"]
    for item in inputs[:LISTED_INPUTS]:
        yield f"  {item['name']}: {tensor(item)}" + ", drawn" * item["drawn"]
    if len(inputs) > LISTED_INPUTS:
        yield f"  and {len(inputs) - LISTED_INPUTS} more inputs"
    yield ""


def tensor(item: Report) -> str:
    return f"{item['type']}[{','.join(map(str, item['shape']))}]"


def table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """A column whose title begins with `>` is aligned on the right."""
    cells = [[title.lstrip(">") for title in titles], *([number(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        aligned = (c.rjust(w) if title.startswith(">") else c.ljust(w) for c, w, title in zip(row, widths, titles))
        yield "  ".join(aligned).rstrip()


def number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "-" if value is None else str(value)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" + "s" * (amount != 1)


def nbytes(amount: int) -> str:
    power = min(3, max(0, amount.bit_length() - 1) // 10)
    return f"{amount / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{amount} B"


def work(kernel: Report) -> tuple[str, str]:
    """What a kernel writes, and its nodes in short: the operators, and the name of one."""
    nodes = [node.partition(" node ") for node in kernel["nodes"]]
    operators = " ".join(dict.fromkeys(operator for operator, _, _ in nodes))
    short = f"{operators}, at {nodes[-1][2]}" if nodes[1:] else "".join(kernel["nodes"])
    return " ".join(map(tensor, kernel["outputs"])), short
