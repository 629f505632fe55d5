"""Calling chat models, for agents, simulated users and judges alike."""
