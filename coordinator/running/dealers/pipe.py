"""Carries records between two processes, each as msgpack after its length."""

import queue
import struct
import threading
from contextlib import suppress
from typing import IO, Any

from ....schemas.wire import Record, unpack

_LENGTH = struct.Struct("<Q")


class Pipe:
    """One end of a pair of pipes. Threads of its own read and write, so a stuck peer can block no caller."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], incoming_kind: Any) -> None:
        self._incoming_kind = incoming_kind
        self._arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(incoming,), name="pipe", daemon=True).start()
        threading.Thread(target=self._write, args=(outgoing,), name="pipe", daemon=True).start()

    def send(self, record: Record) -> None:
        """Send a record, from any thread. If the peer has gone, the next `receive` says so."""
        self._unsent.put(record.pack())

    def receive(self, timeout_seconds: float | None) -> Any:
        """Return the next record, or None if none comes in time. Raise `EOFError` once the peer has gone."""
        try:
            body = self._arrived.get(timeout=timeout_seconds)
        except queue.Empty:
            return None
        if body is None:
            self._arrived.put(None)  # for the next call
            raise EOFError
        return unpack(self._incoming_kind, body)

    def close(self) -> None:
        """Close the outgoing pipe, after what was sent. The incoming one closes when the peer does so."""
        self._unsent.put(None)

    def _read(self, incoming: IO[bytes]) -> None:
        try:
            with suppress(OSError), incoming:
                while len(header := incoming.read(_LENGTH.size)) == _LENGTH.size:
                    (length,) = _LENGTH.unpack(header)
                    body = incoming.read(length)
                    if len(body) < length:
                        break
                    self._arrived.put(body)
        finally:
            self._arrived.put(None)

    def _write(self, outgoing: IO[bytes]) -> None:
        with suppress(OSError), outgoing:
            while (body := self._unsent.get()) is not None:
                outgoing.write(_LENGTH.pack(len(body)))
                outgoing.write(body)
                outgoing.flush()
