"""One prior per file."""
