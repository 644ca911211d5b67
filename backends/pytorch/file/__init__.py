"""Parsing: a `.pt2` archive, or an ExportedProgram in memory, becomes a `Program`."""
