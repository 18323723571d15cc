"""Choose the model that a user means by a folder."""

from __future__ import annotations

from pathlib import Path

from wgrt.errors import InvalidArgument, NoSuchFile

USUAL_NAMES = ("model.onnx", "decoder_model_merged.onnx")


def find_model(path: Path) -> Path:
    """A file is itself. A folder has its models at the top or in `onnx/`; hidden files are an archiver's litter."""
    if not path.exists():
        raise NoSuchFile(f"There is no file or folder {path}.")
    if not path.is_dir():
        return path
    files = sorted([*path.glob("[!.]*"), *path.glob("onnx/[!.]*")])
    found = [file for file in files if file.suffix.lower() == ".onnx" and not file.is_dir()]
    usual = [file for file in found if file.name in USUAL_NAMES]
    if not found:
        raise NoSuchFile(f"There is no .onnx file in {path}.")
    if not usual and len(found) > 1:
        raise InvalidArgument(f"{path} holds several models. Name one of: {', '.join(map(str, found))}.")
    return (usual or found)[0]
