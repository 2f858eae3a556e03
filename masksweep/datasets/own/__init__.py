"""Tasks that a user brings: a labelled table, ready-made problems, or a Python class."""
