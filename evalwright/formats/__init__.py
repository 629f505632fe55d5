"""Readers for data sets and recorded runs."""
