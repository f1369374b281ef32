"""The program of a dealer's process. The coordinator starts it, and talks to it on its standard input and output."""

import os
import signal
import sys


def main() -> None:
    """Serve attempts until the coordinator has gone."""
    # Ctrl-C reaches the whole group, and the coordinator ends its dealers itself. This precedes the slow imports.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    to_coordinator = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing that a library prints can spoil a message

    from ..brokers import rabbit  # noqa: F401 (loaded now, so that the first job need not wait for it)
    from ..coordinator.running.dealers.child import serve_attempts
    from ..coordinator.running.dealers.messages import ToDealer
    from ..coordinator.running.dealers.pipe import Pipe
    from .serving import open_rabbit_bus, tune_process

    tune_process()
    serve_attempts(Pipe(sys.stdin.buffer, to_coordinator, ToDealer), open_rabbit_bus)
    os._exit(0)  # without waiting for an attempt, or for a library's threads


if __name__ == "__main__":
    main()
