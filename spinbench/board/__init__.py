"""Submitted results: their format, their ranking, and the site. None of it needs torch."""
