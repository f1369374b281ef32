"""The users' way in to a cluster."""
