"""One AMQP channel on a socket that the calling thread reads and writes itself.

pika encodes and decodes the methods. Its connections would also make objects of every message's three frames, at
several times the cost of a small round's arithmetic, so here a message's bytes go straight to and from the socket.
"""

import selectors
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pika
from pika import frame, spec
from pika.exceptions import AMQPError

_CHANNEL = 1
_FRAME_START = struct.Struct(">BHI")  # type, channel, size
_FRAME_END = bytes([spec.FRAME_END])
_FRAMING = spec.FRAME_HEADER_SIZE + spec.FRAME_END_SIZE
_CONTENT_HEADER = struct.Struct(">HHQH")  # class, weight, size, and flags for the properties that follow
_HEADER_START = _FRAME_START.pack(spec.FRAME_HEADER, _CHANNEL, _CONTENT_HEADER.size)
_DELIVERY = struct.pack(">I", spec.Basic.Deliver.INDEX)
_BUFFER_BYTES = 4 * spec.FRAME_MAX_SIZE
_MAX_BODY_BYTES = 512 << 20  # RabbitMQ cannot be set to take more
_CLOSE_SECONDS = 2
_NOT_AMQP = "it does not speak AMQP 0-9-1"
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class RefusedError(ConnectionError):
    """The broker closed the channel or the connection, and said why."""


class AmqpStream:
    """A connection with one channel, for one thread. Every failure is an `OSError`."""

    def __init__(self, parameters: pika.URLParameters, deadline_seconds: float) -> None:
        self._deadline_seconds = deadline_seconds
        self._refused = False
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._unparsed = 0
        """How many bytes of an incomplete frame lie at the start of the buffer."""
        self._replies: deque[Any] = deque()
        self._bodies: deque[memoryview] = deque()
        self._body = memoryview(bytearray())
        """The message that is arriving."""
        self._unfilled = self._body
        """The part of that message that is still to come."""
        self._publication = cache(_publication)
        self._socket = socket.create_connection((parameters.host, parameters.port), parameters.socket_timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        tls = parameters.ssl_options
        if tls:
            self._socket = tls.context.wrap_socket(self._socket, server_hostname=tls.server_hostname)
        self._socket.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        try:
            self._frame_bytes = self._sign_in(parameters) - _FRAMING
        except OSError:
            self._hang_up()
            raise

    def _sign_in(self, parameters: pika.URLParameters) -> int:
        """Open the connection and the channel, and return the size that a frame may have."""
        self._write(frame.ProtocolHeader().marshal())
        mechanism, response = parameters.credentials.response_for(self._reply())
        if not mechanism:
            raise RefusedError("it takes no password")
        about = {"product": "warifu", "capabilities": {"authentication_failure_close": True}}
        offer = self.call(spec.Connection.StartOk(about, mechanism, response, parameters.locale), 0)
        frame_max = min(offer.frame_max or parameters.frame_max, parameters.frame_max)
        # Nobody reads the socket during a long step, so there can be no heartbeats.
        self._write(frame.Method(0, spec.Connection.TuneOk(_CHANNEL, frame_max, heartbeat=0)).marshal())
        self.call(spec.Connection.Open(parameters.virtual_host), 0)
        self.call(spec.Channel.Open())
        return frame_max

    def call(self, method: Any, channel: int = _CHANNEL) -> Any:
        """Send one of pika's AMQP methods, and return the method with which the broker answers."""
        self._write(frame.Method(channel, method).marshal())
        return self._reply()

    def _reply(self) -> Any:
        if not self._fill(self._replies, self._deadline_seconds):
            raise TimeoutError
        return self._replies.popleft()

    def publish(self, exchange: str, key: str, parts: Sequence[bytes]) -> None:
        """Send the parts as a transient message without properties, in one write."""
        size = sum(map(len, parts))
        start = self._publication(exchange, key) + _CONTENT_HEADER.pack(spec.Basic.INDEX, 0, size, 0) + _FRAME_END
        if size <= self._frame_bytes:
            self._write(b"".join((start, _FRAME_START.pack(spec.FRAME_BODY, _CHANNEL, size), *parts, _FRAME_END)))
            return
        frames: list[bytes | memoryview] = [start]
        for part in map(memoryview, parts):
            for first in range(0, len(part), self._frame_bytes):
                piece = part[first : first + self._frame_bytes]
                frames += _FRAME_START.pack(spec.FRAME_BODY, _CHANNEL, len(piece)), piece, _FRAME_END
        self._write(b"".join(frames))

    def delivery(self, timeout_seconds: float) -> memoryview | None:
        """Return the next message's body, or None if none comes in time."""
        if self._bodies or self._fill(self._bodies, timeout_seconds):
            return self._bodies.popleft()
        return None

    def _write(self, data: bytes) -> None:
        """Send all the bytes. The deadline runs only while the socket takes none."""
        rest = memoryview(data)
        deadline = None
        while rest:
            try:
                sent = self._socket.send(rest)
            except _NOT_READY:
                if deadline is None:
                    deadline = time.monotonic() + self._deadline_seconds
                self._await_room(deadline)
            else:
                rest = rest[sent:]
                deadline = None

    def _await_room(self, deadline: float) -> None:
        """Wait until the socket takes more. Reading goes on, as RabbitMQ drops a connection that it cannot write to."""
        if time.monotonic() > deadline:
            raise RefusedError("it takes no more messages")
        self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        self._selector.select(deadline - time.monotonic())
        self._selector.modify(self._socket, selectors.EVENT_READ)
        self._read()

    def _fill(self, wanted: deque[Any], timeout_seconds: float) -> bool:
        """Read until the queue of replies or of bodies has an entry, and return whether it has."""
        deadline = time.monotonic() + timeout_seconds
        # TLS decrypts a whole record at a time and the buffer has room for it, so none hides from the selector.
        while not wanted and self._selector.select(deadline - time.monotonic()):
            self._read()
        return bool(wanted)

    def _read(self) -> None:
        try:
            received = self._socket.recv_into(self._buffer[self._unparsed :])
        except _NOT_READY:
            return
        if not received:
            raise ConnectionResetError
        try:
            self._parse(self._unparsed + received)
        except (ValueError, KeyError, struct.error, AMQPError):
            raise RefusedError(_NOT_AMQP) from None

    def _parse(self, end: int) -> None:
        """Take every whole frame out of the buffer's first `end` bytes, and move the rest to its start."""
        buffer = self._buffer
        start = 0
        while end - start >= _FRAMING:
            kind, _, size = _FRAME_START.unpack_from(buffer, start)
            if size > spec.FRAME_MAX_SIZE:
                raise RefusedError(_NOT_AMQP)
            after = start + size + _FRAMING
            if after > end:
                break
            payload = buffer[start + spec.FRAME_HEADER_SIZE : after - spec.FRAME_END_SIZE]
            if kind == spec.FRAME_BODY:
                self._unfilled[:size] = payload
                self._unfilled = self._unfilled[size:]
                if not self._unfilled:
                    self._bodies.append(self._body)
            elif kind == spec.FRAME_HEADER:
                _, _, length, _ = _CONTENT_HEADER.unpack_from(payload)
                if length > _MAX_BODY_BYTES:
                    raise RefusedError(_NOT_AMQP)
                self._body = self._unfilled = np.empty(length, np.uint8).data  # a bytearray would be zeroed first
            elif kind == spec.FRAME_METHOD and payload[:4] != _DELIVERY:
                _, decoded = frame.decode_frame(buffer[start:after].tobytes())
                self._take_method(decoded)
            start = after
        self._unparsed = end - start
        buffer[: self._unparsed] = buffer[start:end]

    def _take_method(self, decoded: Any) -> None:
        if isinstance(decoded.method, spec.Connection.Close | spec.Channel.Close):
            self._refused = True
            raise RefusedError(f"it answered with AMQP error {decoded.method.reply_code}")
        self._replies.append(decoded.method)

    def close(self) -> None:
        """Close the connection. The broker's answer means that it has taken all that was published."""
        self._deadline_seconds = _CLOSE_SECONDS
        with suppress(OSError):
            if not self._refused:
                self.call(spec.Connection.Close(spec.REPLY_SUCCESS, "done", 0, 0), 0)
        self._hang_up()

    def _hang_up(self) -> None:
        self._selector.close()
        self._socket.close()


def _publication(exchange: str, key: str) -> bytes:
    """Return the bytes with which every message to this exchange and key begins."""
    return frame.Method(_CHANNEL, spec.Basic.Publish(exchange=exchange, routing_key=key)).marshal() + _HEADER_START
