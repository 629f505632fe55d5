"""`evalwright trace`, which stands in for Claude Code and stores its transcript."""
