"""OpenRouter in a run's life: the preflight of its plan, its own key, and its late costs.

These modules are imported only for a run that uses OpenRouter.
"""
