"""Parsers for Paddle's two kinds of graph file, and for its weights."""
