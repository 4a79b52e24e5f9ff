"""A Model becomes ONNX."""
