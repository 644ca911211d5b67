"""Importers, writers and executors. Each is reached through an entry point."""
