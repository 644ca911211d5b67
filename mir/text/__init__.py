"""The text form and the .mir file."""
