"""Reads pnnx models: a `.pnnx.param` graph with its `.pnnx.bin` weights."""
