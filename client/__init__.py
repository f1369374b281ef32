"""The producer API."""
