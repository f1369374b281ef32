"""A cluster across organisations: each operator has their own keys and broker account, and all links use TLS."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pika
import pytest
from certificates import write_certificate
from command_line import run_command
from gateway_offers import offer_small_movers
from samples import dataset
from servers import (
    RabbitNode,
    free_ports,
    listens,
    private_redis,
    rabbit_node,
    serving,
    serving_all,
    wait_for_cluster,
    wait_until,
)

from warifu.brokers.rabbit import RabbitBus
from warifu.brokers.redis_store import RedisStore
from warifu.client import WarifuError, connect, join
from warifu.local.serving import rabbit_bus
from warifu.party.folders import read_folder

pytestmark = pytest.mark.slow

SERVERS = ["coordinator", "worker-1", "worker-2", "gateway-1", "gateway-2"]


@dataclass(frozen=True)
class Cluster:
    folder: Path
    node: RabbitNode
    broker_url: str
    redis_url: str
    public_files: bytes
    """All that the operators sent each other while they set the cluster up."""

    @property
    def id(self):
        return read_folder(self.folder / "admin").keyring.cluster

    @property
    def authority(self):
        return self.folder / "authority.pem"


def run(folder, *arguments, status=0):
    """Run the command in a folder, and return what it printed."""
    done = run_command(arguments, folder)
    assert done.returncode == status, done.stderr
    return done.stdout.strip()


def new_party(folder, name, broker_url, *options):
    run(folder, "party", "new", name, "--name", name, "--broker", broker_url, "--authority", "authority.pem", *options)


def found_cluster(folder, broker_url, redis_url):
    """Take every operator's steps, and return the files that changed hands."""
    for name in ["admin", *SERVERS]:
        options = ["--redis", redis_url] if name == "coordinator" else []
        new_party(folder, name, broker_url, *options)
    fingerprint = run(folder, "party", "found", "admin", *(f"{name}/{name}.card.json" for name in SERVERS))
    run(folder, "party", "accept", "worker-1", "membership", "--fingerprint", fingerprint[::-1], status=3)
    for name in SERVERS:
        run(folder, "party", "accept", name, "membership", "--fingerprint", fingerprint.upper())
    return b"".join(path.read_bytes() for path in [*folder.glob("*/card.json"), folder / "definitions.json"])


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    """A running cluster with servers of its own, and the profile of the owner ann."""
    folder = tmp_path_factory.mktemp("organisations")
    certificate = folder / "authority.pem"
    key = write_certificate(certificate)
    broker_port, redis_port = free_ports(2)
    broker_url = f"amqps://localhost:{broker_port}/%2F"
    redis_url = f"rediss://localhost:{redis_port}"
    public_files = found_cluster(folder, broker_url, redis_url)

    rabbit_settings = (
        f"listeners.ssl.1 = 127.0.0.1:{broker_port}\n"
        f"ssl_options.certfile = {certificate}\n"
        f"ssl_options.keyfile = {key}\n"
        f"load_definitions = {folder / 'definitions.json'}\n"
    )
    redis_options = ["--port", "0", "--tls-port", str(redis_port), "--appendonly", "yes"]
    redis_options += ["--tls-cert-file", str(certificate), "--tls-key-file", str(key), "--tls-auth-clients", "no"]
    with ExitStack() as stack:
        node = stack.enter_context(rabbit_node(folder / "rabbit", rabbit_settings))
        stack.enter_context(node.run())
        stack.enter_context(private_redis(folder, redis_port, *redis_options))
        wait_until(lambda: listens(broker_port))
        stack.enter_context(serving_all(folder))
        with connect(folder / "admin") as admin:
            join(folder / "ann", admin.users.invite("ann", "owner"))
        yield Cluster(folder, node, broker_url, redis_url, public_files)


def open_mailbox(bus):
    bus.mailbox("a", "a", [], print)


def test_no_password_changes_hands(cluster):
    for name in ["admin", *SERVERS]:
        password = urlsplit(read_folder(cluster.folder / name).settings.broker).password
        assert password.encode() not in cluster.public_files


def test_user_trains(cluster):
    with connect(cluster.folder / "ann") as ann:
        assert ann.train(dataset("iris"), "target", steps=30).result(60).metrics["train_accuracy"] > 0.8


def test_certificates_are_verified(cluster, tmp_path):
    stranger = tmp_path / "stranger.pem"
    write_certificate(stranger)
    broker_url = read_folder(cluster.folder / "admin").settings.broker
    for host, authority in [
        ("localhost", stranger.read_text()),
        ("localhost", None),
        ("127.0.0.1", cluster.authority.read_text()),  # the certificate does not name this host
    ]:
        with pytest.raises(WarifuError, match="certificate that cannot be trusted"):
            open_mailbox(RabbitBus(broker_url.replace("localhost", host), cluster.id, 5, authority))
        store = RedisStore(cluster.redis_url.replace("localhost", host), cluster.id, authority)
        assert "certificate that cannot be trusted" in store.warnings()[0]


def test_account_reaches_only_what_is_its_own(cluster, caplog):
    broker = rabbit_bus(read_folder(cluster.folder / "gateway-1")).broker

    def publish(channel, exchange, routing_key):
        channel.basic_publish(exchange, routing_key, b"")
        channel.basic_qos()  # publishing gets no reply, so the refusal shows at the next call

    for trespass in [
        lambda channel: channel.basic_get(broker.queue("worker-1")),
        lambda channel: channel.queue_delete(broker.queue("coordinator")),
        lambda channel: channel.exchange_delete(broker.exchange("coordinator")),
        lambda channel: channel.queue_declare(broker.queue("worker-9")),
        lambda channel: publish(channel, broker.exchange("coordinator"), "worker-1"),
        lambda channel: publish(channel, "", broker.queue("worker-1")),
    ]:
        caplog.clear()
        with pika.Connection(broker.parameters()) as connection, pytest.raises(pika.exceptions.AMQPChannelError):
            trespass(connection.channel())
        # The error names no reason where the channel closes before the next call, but pika's log does.
        assert "ACCESS_REFUSED" in caplog.text


def test_broker_has_no_guest(cluster):
    with pytest.raises(WarifuError, match="Authentication"):
        open_mailbox(RabbitBus(cluster.node.url, cluster.id))


def test_gateways_come_and_go_while_the_cluster_runs(cluster):
    folder = cluster.folder
    with ExitStack() as stack:
        ann = stack.enter_context(connect(folder / "ann"))
        earlier_jobs = len(ann.jobs())

        new_party(folder, "gateway-3", cluster.broker_url)
        fingerprint = run(folder, "--profile", "admin", "gateway", "add", "gateway-3/card.json")
        cluster.node.control("import_definitions", folder / "definitions.json")
        run(folder, "party", "accept", "gateway-3", "membership", "--fingerprint", fingerprint)
        stack.enter_context(serving(folder / "gateway-3"))
        wait_for_cluster(folder / "ann")
        offer_small_movers(folder, users=("ann",))
        assert ann.federate("task", merges=2, exact=True).result(60).arrays["count"] == 2**60 + 2000

        removed = ann.connection.rpc.gateway
        run(folder, "--profile", "admin", "gateway", "remove", removed)
        assert len(ann.jobs()) == earlier_jobs + 1
        parties = json.loads(run(folder, "--profile", "ann", "status", "--json"))
        assert removed not in [party["party"] for party in parties]
        with pytest.raises(WarifuError, match="manage users and gateways"):
            ann.gateways.remove(ann.connection.rpc.gateway)
