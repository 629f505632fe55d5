"""Paths and source files, a test's workspace, and the changes that a trial made to it."""
