"""Checks a written file against the model that it was made from, by running both."""
