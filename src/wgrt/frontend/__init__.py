"""Read ONNX, and lower each operator to the graph."""
