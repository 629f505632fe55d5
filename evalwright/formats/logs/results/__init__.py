"""The results of other evaluation tools, with their verdicts and scores."""
