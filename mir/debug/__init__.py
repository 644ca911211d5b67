"""Finding where two models differ, and shrinking a fault to a few ops."""
