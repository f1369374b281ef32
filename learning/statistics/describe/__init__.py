"""Table 1: each column's counts, or its mean and quartiles, overall and by group."""
