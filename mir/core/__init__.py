"""The graph, its values, operations and types."""
