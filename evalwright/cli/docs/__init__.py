"""The reference pages that `make generate` writes."""
