"""Readers for the formats that data sets are published in."""
