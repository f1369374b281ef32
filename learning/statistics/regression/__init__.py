"""Regression by Newton's method, with standard errors."""
