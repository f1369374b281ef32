"""All parties on one machine."""
