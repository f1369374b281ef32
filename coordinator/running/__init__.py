"""The threads that run queued jobs."""
