"""Put an export in a folder that may hold an earlier one, and the user's own files.

Parts never change under their names, and every player opens the manifests before it. So the new parts and the player
go in first, one rename of the manifest switches to the new model, and only then are the old parts removed.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from wgrt.errors import InvalidArgument
from wgrt.web import parts
from wgrt.web.manifest import FORMAT, Json

MANIFEST, PAGE = "model.json", "index.html"
PLAYER = ("wgrt.js", "wgrt.d.ts", PAGE)


def _shipped(name: str) -> bytes:
    return files("wgrt.web").joinpath("player", name).read_bytes()


def _earlier_manifest(folder: Path) -> Json | None:
    with suppress(OSError, ValueError, RecursionError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(manifest, dict) and manifest.get("format") == FORMAT:
            return manifest
    return None


def _fingerprint(text: bytes) -> str:
    """Git may change the ends of lines, which is no edit."""
    return parts.digest(text.replace(b"\r\n", b"\n"))


def foreign_files(folder: Path) -> list[str]:
    """Those of an export's names that stand for something which no export wrote, or which was edited since."""
    earlier = _earlier_manifest(folder)
    written = earlier["player"] if earlier and isinstance(earlier.get("player"), dict) else {}

    def is_ours(name: str) -> bool:
        path = folder / name
        if name in PLAYER:
            known = (written.get(name), _fingerprint(_shipped(name)))
            return path.is_file() and _fingerprint(path.read_bytes()) in known
        return path.is_dir() if name == parts.FOLDER else earlier is not None

    return [name for name in (MANIFEST, parts.FOLDER, *PLAYER) if (folder / name).exists() and not is_ours(name)]


def check_target(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InvalidArgument(f"{folder} is not a folder.")
    if taken := [name for name in foreign_files(folder) if name != PAGE]:
        raise InvalidArgument(
            f"{folder / taken[0]} is not as an export wrote it, and would be lost. Move it, or choose another folder."
        )


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder from which files can be renamed into `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".wgrt-", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InvalidArgument(f"Cannot write the export in {folder}: {error}.") from None


def install(manifest: Json, scratch: Path, folder: Path) -> None:
    """`scratch` holds the manifest's parts. A page of the user's own stays."""
    check_target(folder)
    kept = foreign_files(folder)
    player = {name: _shipped(name) for name in PLAYER if name not in kept}
    fingerprints = {name: _fingerprint(text) for name, text in player.items()}
    fixed = player | {MANIFEST: parts.compact(manifest | {"player": fingerprints})}
    for name, text in fixed.items():
        (scratch / name).write_bytes(text)
    new = {path.name for path in (scratch / parts.FOLDER).iterdir()}
    (folder / parts.FOLDER).mkdir(exist_ok=True)
    for name in [*(f"{parts.FOLDER}/{name}" for name in new), *fixed]:
        (scratch / name).replace(folder / name)
    for path in (folder / parts.FOLDER).iterdir():
        if parts.NAME.fullmatch(path.name) and path.name not in new:
            path.unlink()
