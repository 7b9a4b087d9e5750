"""Paired comparisons of a run's entries, with each other or with the board. No torch is needed."""
