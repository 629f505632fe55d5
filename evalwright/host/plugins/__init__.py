"""Grader types and agent kinds that other packages add.

`packages` finds and imports them, `parts` has what their classes share, and `registry` looks a name up.
"""
