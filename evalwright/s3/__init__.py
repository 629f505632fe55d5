"""Exports to, and imports from, `s3://` paths. The rest of Evalwright sees only local copies in the project."""
