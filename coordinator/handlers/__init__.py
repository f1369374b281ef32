"""The code that answers users' requests. It holds no SQL."""
