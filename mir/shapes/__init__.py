"""Shape inference: one file of rules for each family of operations."""

from mir.shapes.inference import ShapeInference, infer_types

__all__ = ["ShapeInference", "infer_types"]
