"""Secure protocols for comparisons, lookups, reciprocals, curves and weighted sums."""
