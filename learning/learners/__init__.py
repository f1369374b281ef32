"""The learners. Each is one file, and a line in `registry`."""
