"""Arithmetic on shares. No I/O."""
