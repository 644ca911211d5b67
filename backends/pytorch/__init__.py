"""Reads `torch.export` programs, from `.pt2` archives or from memory."""
