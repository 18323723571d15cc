"""`optimized_model_filepath`. What wgrt optimises is not ONNX, so the file gets the model's own graph."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from wgrt import errors
from wgrt.frontend.model import Model
from wgrt.ir.evaluate import evaluate

_MAX_INLINE = 2_000_000_000  # bytes; a protobuf holds 2 GiB


def save_model(model: Model, path: Path, data_name: str | None) -> None:
    """With the weights that the session uses. They go into the file `data_name` beside it, if that is given."""
    if path.suffix == ".ort":
        raise errors.NotImplemented("wgrt cannot write ONNX Runtime's own .ort format.")
    if path.is_dir() or not path.parent.is_dir():
        raise errors.InvalidArgument(f"optimized_model_filepath is {path}, which is not a file in an existing folder.")
    source, proto = model.source, onnx.ModelProto.FromString(model.source.data.tobytes())
    nbytes = source.data.size
    for tensor in proto.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.name in source.overrides.tensors:
            array = evaluate(model.body.initializers[tensor.name])
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            nbytes += array.nbytes
    onnx.load_external_data_for_model(proto, str(source.path.parent if source.path else source.overrides.folder))
    data_name = data_name or (f"{path.name}.data" if nbytes > _MAX_INLINE else None)
    with TemporaryDirectory(prefix=".wgrt-", dir=path.parent) as scratch:
        location = data_name and Path(data_name).name
        onnx.save(proto, Path(scratch, path.name), "protobuf", save_as_external_data=bool(location), location=location)
        for written in Path(scratch).iterdir():
            written.replace(path.with_name(written.name))
