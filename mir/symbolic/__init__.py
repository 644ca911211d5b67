"""Sizes as exact expressions in a model's symbols, and conditions on them."""
