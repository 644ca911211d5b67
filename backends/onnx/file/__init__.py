"""Parsing an ONNX file: its graphs, tensors, attributes and declared types."""
