"""Recommenders that were exported to ONNX, from any framework."""
