"""Copies of the whole store: backups, and the private copies on which long writes do their work."""
