"""The learners, written once for floats and for shares. No I/O."""
