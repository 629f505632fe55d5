"""Checking and running the examples in the docs and in docstrings."""
