"""The rules for pnnx's operators, on top of the PyTorch reader's functions."""
