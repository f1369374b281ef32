"""Runs circuits as a worker or as the dealer."""
