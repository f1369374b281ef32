"""Joins on shares: what a job says of them, and how the servers link its tables."""
