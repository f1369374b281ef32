"""One program for each kind of job. Each is one file, and a line in `registry`."""
