"""Questions about whole models."""
