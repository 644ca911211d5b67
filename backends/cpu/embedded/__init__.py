"""Integer kernels for exported C: they need no floats, little code and little memory."""
