"""Traces: each module reads one way of writing spans, and the `genai_` modules make trials of them."""
