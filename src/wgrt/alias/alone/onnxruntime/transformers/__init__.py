"""The one part of ONNX Runtime's tools that a program needs in order to run a model."""
