"""Experiments and demonstrations."""
