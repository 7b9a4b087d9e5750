"""Figures, and their numbers, from a finished run. Nothing here trains."""
