"""Prepares, submits and follows jobs, and opens their results."""
