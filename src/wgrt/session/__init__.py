"""The API of `onnxruntime`."""
