"""Runs two models, or one in two engines, and finds the first tensor on which they disagree."""
