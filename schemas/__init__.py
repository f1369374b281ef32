"""Messages, job settings and the wire format."""
