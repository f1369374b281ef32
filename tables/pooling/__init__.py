"""Gives several owners' tables one encoding, without seeing their rows."""
