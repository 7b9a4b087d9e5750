"""Scores computed from a network's draws."""
