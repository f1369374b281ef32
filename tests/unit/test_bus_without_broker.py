"""Fragments, and what the RabbitMQ bus says when there is no broker at its address."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import free_ports

from warifu.brokers import fragments
from warifu.brokers.rabbit import RabbitBus
from warifu.party.keys import new_id
from warifu.schemas.errors import BadMessageError, InputError, UnreachableError


def test_missing_broker_is_named_without_the_password():
    (port,) = free_ports(1)
    bus = RabbitBus(f"amqp://user:hunter2@127.0.0.1:{port}/%2F", new_id())
    for connect in (lambda: bus.mailbox("a", "a", [], print), lambda: bus.line(new_id(), "a", [])):
        with pytest.raises(UnreachableError, match=rf"127\.0\.0\.1:{port}") as caught:
            connect()
        assert "hunter2" not in str(caught.value)


def test_fragments_of_two_messages_may_interleave(monkeypatch):
    monkeypatch.setattr(fragments, "FRAGMENT_BYTES", 4)
    monkeypatch.setattr(fragments, "MAX_MESSAGE_BYTES", 64)
    joiner = fragments.Joiner()
    one = b"first message"
    two = b"second message"
    mixed = [part for pair in zip(fragments.fragments(one), fragments.fragments(two), strict=True) for part in pair]
    results = [joiner.add(part) for part in mixed]
    assert [body for body in results if body is not None] == [one, two]
    with pytest.raises(BadMessageError):
        joiner.add(b"short")
    with pytest.raises(InputError, match="limit"):
        list(fragments.fragments(bytes(65)))


@pytest.mark.parametrize(
    "answer",
    [b"HTTP/1.1 400 Bad Request", b"\2\0\1\0\0\0\1x\xce", b"\3\0\1\0\0\0\1x\xce", b"\1\0\0\0\0\0\4none\xce"],
)
def test_line_to_something_that_is_no_broker(answer):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        bus = RabbitBus(f"amqp://guest:guest@127.0.0.1:{listener.getsockname()[1]}/%2F", new_id())
        opening = pool.submit(bus.line, new_id(), "a", [])
        with listener.accept()[0] as connection:
            connection.sendall(answer)
            with pytest.raises(UnreachableError, match="does not speak AMQP"):
                opening.result(10)
