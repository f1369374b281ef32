"""The code that answers users' requests. It holds no SQL, and each handler is given only what it needs."""
