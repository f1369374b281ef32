"""What jobs compute, written once for floats and for shares. No I/O."""
