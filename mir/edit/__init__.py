"""Everyday edits of a model. Each gives a new graph, and leaves the given one as it is."""

from mir.edit.batch import set_batch
from mir.edit.interface import fix_inputs, rename, select_inputs, select_outputs
from mir.edit.preprocessing import bake_preprocessing

__all__ = ["bake_preprocessing", "fix_inputs", "rename", "select_inputs", "select_outputs", "set_batch"]
