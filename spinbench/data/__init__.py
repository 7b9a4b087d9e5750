"""Splitting, fingerprinting and batching the data that tasks read."""
