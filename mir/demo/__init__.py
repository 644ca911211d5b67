"""The model that `mir demo` shows, and samples that it was not trained on. tools/train_demo.py makes both.

The samples are from "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (1998), in the
UCI Machine Learning Repository, under CC BY 4.0. Their pixels are scaled to the range 0 to 1.
"""

from pathlib import Path

MODEL = Path(__file__).with_name("digits.onnx")
"""Takes `image`, float32 (N, 1, 8, 8); gives `probabilities`, float32 (N, 10)."""

SAMPLES = Path(__file__).with_name("samples.npz")
"""Holds `images`, float32 (100, 1, 8, 8), and their `labels`."""
