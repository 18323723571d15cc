"""Write a file or a folder so that it appears whole or not at all."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from wgrt.errors import InvalidArgument


def check_target(path: Path, suffixes: Collection[str]) -> None:
    """Refuse a file that could not be written, before the work that would fill it."""
    if path.suffix.lower() not in suffixes:
        raise InvalidArgument(f"The name of {path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise InvalidArgument(f"{path} is a folder.")
    if not path.resolve().parent.is_dir():
        raise InvalidArgument(f"There is no folder {path.parent} to write {path.name} in.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to make a file or a folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    try:
        beside = TemporaryDirectory(prefix=".wgrt-", dir=path.parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    with beside as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        if path.exists():
            shutil.copymode(path, new)
        try:
            if new.is_dir() and path.is_dir():  # a folder cannot be renamed over a full one
                path.rename(old)
            new.replace(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
