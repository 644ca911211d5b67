"""Parsers for the .prototxt and the .caffemodel."""
