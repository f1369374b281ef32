"""Codebooks: the columns that sites agree on, and how each site's export maps to them."""
