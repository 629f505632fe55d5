"""Plans runs and executes their trials."""
