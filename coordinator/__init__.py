"""Server 0: keeps the jobs and deals correlated randomness."""
