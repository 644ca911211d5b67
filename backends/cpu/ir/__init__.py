"""The low-level IR: buffers, strided views, elementwise formulas, steps, and the plan that orders them."""
