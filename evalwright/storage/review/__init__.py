"""Corrections, and the verdicts that a person has already seen."""
