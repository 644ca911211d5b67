"""Importing the case modules fills `cases.CASES`."""

from . import cases_arithmetic, cases_declared, cases_layers, cases_movement, cases_stateful

__all__ = ["cases_arithmetic", "cases_declared", "cases_layers", "cases_movement", "cases_stateful"]
