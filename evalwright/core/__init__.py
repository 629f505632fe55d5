"""Specs, transcripts, scores, errors and hashing. No I/O."""
