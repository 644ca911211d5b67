"""C source from steps: one function a step, and standalone files for export."""
