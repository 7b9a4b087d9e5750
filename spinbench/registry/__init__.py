"""Finding, importing and identifying plugins."""
