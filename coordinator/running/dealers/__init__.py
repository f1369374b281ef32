"""Where the coordinator's part in an attempt is computed: in the job's own thread, or in a child process.

A process does not share the interpreter's lock with the handlers, and a crash of it costs only an attempt.
"""
