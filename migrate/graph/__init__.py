"""ONNX building blocks, and passes over a finished graph."""
