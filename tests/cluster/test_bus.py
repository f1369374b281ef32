"""One contract for both buses, and what is particular to RabbitMQ."""

import os
import queue
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pika
import pytest
from servers import Proxy, wait_until

from warifu.brokers.bus import ALL_WORKERS, USERS, transient_address
from warifu.brokers.embedded import EmbeddedBus
from warifu.brokers.rabbit import RabbitBus
from warifu.brokers.rabbit.acknowledging import PREFETCH, Acknowledger
from warifu.party.keys import new_id
from warifu.schemas.errors import BadMessageError, UnreachableError

PARTIES = ["coordinator", "worker-1", "worker-2", "worker-3"]


@pytest.fixture(params=["embedded", "rabbit"])
def bus(request):
    if request.param == "embedded":
        return EmbeddedBus()
    return RabbitBus(request.getfixturevalue("servers").rabbit_url, new_id())


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def open_mailbox(stack, bus, name, hears_from=("a", "b"), sends_as=None):
    """Return a mailbox, and the queue of what it receives. Only one that sends under its own name is lasting."""
    inbox = queue.SimpleQueue()

    def receive(body):
        if body == b"undecodable":
            raise BadMessageError("no")
        inbox.put(body)

    mailbox = bus.mailbox(name, sends_as or name, hears_from, receive, durable=sends_as is None)
    return stack.enter_context(closing(mailbox)), inbox


def open_lines(stack, bus, attempt):
    """Return a line for each of `PARTIES`."""
    lines = []
    for name in PARTIES:
        peers = [peer for peer in PARTIES if peer != name]
        lines.append(stack.enter_context(closing(bus.line(attempt, name, peers))))
    return lines


def set_aside_count(bus):
    if isinstance(bus, EmbeddedBus):
        return len(bus.set_aside)
    with pika.Connection(bus.broker.parameters()) as connection:
        return connection.channel().queue_declare(bus.broker.set_aside, passive=True).method.message_count


def test_messages_arrive_in_order(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    _, inbox = open_mailbox(stack, bus, "b")
    bodies = [b"", *(os.urandom(size) for size in range(1, 30))]
    for body in bodies:
        a.send("b", body)
    assert [inbox.get(timeout=10) for _ in bodies] == bodies


def test_unconfirmed_messages_arrive_in_order_beyond_the_prefetch(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    _, inbox = open_mailbox(stack, bus, "b")
    bodies = [os.urandom(size) for size in range(100)]
    for body in bodies:
        a.send(transient_address("b"), body, confirm=False)
    assert [inbox.get(timeout=10) for _ in bodies] == bodies


def test_acknowledgements_wait_only_for_a_few_and_are_never_repeated():
    sent = []
    acknowledger = Acknowledger(SimpleNamespace(basic_ack=lambda tag, multiple: sent.append((tag, multiple))))
    for tag in range(1, PREFETCH // 2 + 2):
        acknowledger.handled(tag, size=10, at_once=False)
    assert sent == [(8, True)]
    acknowledger.flush()
    acknowledger.flush()
    acknowledger.handled(10, size=10, at_once=True)
    acknowledger.handled(11, size=4 << 20, at_once=False)
    acknowledger.flush()
    assert [tag for tag, _ in sent] == [8, 9, 10, 11]


def test_handled_message_is_not_delivered_again_after_a_restart(stack, servers):
    bus = RabbitBus(servers.rabbit_url, new_id())
    a, _ = open_mailbox(stack, bus, "a")
    with ExitStack() as earlier:
        b, inbox = open_mailbox(earlier, bus, "b")
        a.send("b", b"handled")
        assert inbox.get(timeout=10) == b"handled"
        a.send(transient_address("b"), b"handled after it")
        assert inbox.get(timeout=10) == b"handled after it"
        assert b.depth() == 0  # a round trip on the channel, behind the acknowledgement
    a.send("b", b"new")
    _, inbox = open_mailbox(stack, bus, "b")
    assert inbox.get(timeout=10) == b"new"


def test_payload_over_the_brokers_limit_arrives_whole(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    _, inbox = open_mailbox(stack, bus, "b")
    coordinator, worker, *_ = open_lines(stack, bus, new_id())
    body = os.urandom(35 << 20)
    a.send("b", body)
    coordinator.send("worker-1", body)
    assert inbox.get(timeout=30) == body
    assert worker.receive(30) == body


def test_service_gets_what_was_sent_while_it_was_down(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    with ExitStack() as earlier:
        open_mailbox(earlier, bus, "b")
    a.send("b", b"kept")
    _, inbox = open_mailbox(stack, bus, "b")
    assert inbox.get(timeout=10) == b"kept"


def test_message_that_nobody_can_get_is_an_error(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    open_mailbox(stack, bus, "deaf", hears_from=["b"])
    with ExitStack() as earlier:
        open_mailbox(earlier, bus, "user-1", sends_as=USERS)
        a.send("user-1", b"while open")
    for name in ("never-opened", "deaf", "user-1"):
        with pytest.raises(UnreachableError, match=name):
            a.send(name, b"lost")


def test_undecodable_message_is_set_aside_and_the_next_is_served(stack, bus):
    a, _ = open_mailbox(stack, bus, "a")
    _, inbox = open_mailbox(stack, bus, "b")
    a.send("b", b"undecodable")
    a.send("b", b"fine")
    assert inbox.get(timeout=10) == b"fine"
    assert wait_until(lambda: set_aside_count(bus)) == 1


def test_round_reaches_the_other_workers_of_its_attempt_only(stack, bus):
    lines = open_lines(stack, bus, new_id())
    others = open_lines(stack, bus, new_id())
    for number in range(20):
        lines[1].send(ALL_WORKERS, bytes([number]))
    for line in lines[2:]:
        assert [line.receive(10)[0] for _ in range(20)] == list(range(20))
    lines[1].send("coordinator", b"direct")
    assert lines[0].receive(10) == b"direct"
    assert [line.receive(0) for line in [*lines, *others]] == [None] * 8
    assert others[2].receive(0.2) is None


@pytest.mark.slow
def test_long_computation_drops_no_connection(stack, servers):
    bus = RabbitBus(servers.rabbit_url + "?heartbeat=1", new_id())
    a, _ = open_mailbox(stack, bus, "a")
    b, inbox = open_mailbox(stack, bus, "b")
    coordinator, worker, *_ = open_lines(stack, bus, new_id())
    connections = [*a._connections, *b._connections]
    end = time.monotonic() + 5  # RabbitMQ gives up after two missed heartbeats
    while time.monotonic() < end:
        sum(range(10_000))
    a.send("b", b"control")
    coordinator.send("worker-1", b"round")
    assert inbox.get(timeout=10) == b"control"
    assert worker.receive(10) == b"round"
    assert all(connection.is_open for connection in connections)


def test_mailbox_reconnects(stack, servers):
    bus = RabbitBus(servers.rabbit_url, new_id())
    a, _ = open_mailbox(stack, bus, "a")
    b, inbox = open_mailbox(stack, bus, "b")
    b._connections[1].abort()
    a.send("b", b"after the cut")
    assert inbox.get(timeout=20) == b"after the cut"


@pytest.mark.parametrize(("part", "wrong", "code"), [("guest@", "hunter2@", 403), ("%2F", "elsewhere", 530)])
def test_line_says_why_the_broker_refuses_it(servers, part, wrong, code):
    with pytest.raises(UnreachableError, match=f"AMQP error {code}"):
        RabbitBus(servers.rabbit_url.replace(part, wrong), new_id()).line(new_id(), "a", [])


def test_line_keeps_bodies_whole_across_frames_and_notices_a_cut(stack, servers):
    address = urlsplit(servers.rabbit_url)
    proxy = stack.enter_context(closing(Proxy((address.hostname, address.port))))
    bus = RabbitBus(f"amqp://guest:guest@127.0.0.1:{proxy.port}/%2F?frame_max=8192", new_id())
    coordinator, worker, *_ = open_lines(stack, bus, new_id())
    # A body's frames hold 8 bytes less, and each fragment has a header of 12.
    bodies = [os.urandom(size) for size in (0, 8171, 8172, 8173, 16356, 3 << 20, *range(1, 5000, 13))]
    for body in bodies:
        coordinator.send("worker-1", body)
        worker.send("coordinator", body)
    for line in (worker, coordinator):
        assert [line.receive(10) for _ in bodies] == bodies
    proxy.cut()
    with pytest.raises(UnreachableError, match="cannot be reached"):
        worker.receive(10)
