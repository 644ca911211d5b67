"""The fixed-point arithmetic of quantized ops, shared by the back ends."""
