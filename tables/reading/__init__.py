"""Reads users' files and DataFrames, and decides what each column is."""
