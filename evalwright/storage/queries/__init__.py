"""Queries across a whole run, or many runs or definitions: lists, comparisons, gates, failures and calibration."""
