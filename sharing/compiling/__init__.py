"""Turns circuits into machine code. numpy computes the same bits, and runs whatever is not compiled."""
