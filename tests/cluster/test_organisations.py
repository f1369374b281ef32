"""Each operator has their own keys and broker account, and all connections are over TLS."""

import datetime
import json
from contextlib import ExitStack

import pika
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from samples import dataset
from servers import all_answer, free_ports, listens, private_redis, rabbit_node, serving, wait_until

from warifu.brokers.rabbit import RabbitBus
from warifu.brokers.redis_store import RedisStore
from warifu.client import WarifuError, connect, join
from warifu.csp_gateway.offers import Offer, Offers
from warifu.local import organisations
from warifu.local.serving import rabbit_bus
from warifu.party.folders import read_folder

SERVERS = ["coordinator", "worker-1", "worker-2", "gateway-1", "gateway-2"]


def certificate(path):
    """Self-signed, for localhost."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={path.stem}"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        key, hashes.SHA256()
    )
    path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.with_suffix(".key").write_bytes(private)
    return path, path.with_suffix(".key")


def test_cluster_across_organisations(own_servers, warifu, tmp_path, repository, caplog):
    (pem, key), (amqps, rediss) = certificate(tmp_path / "authority.pem"), free_ports(2)
    broker, redis = f"amqps://localhost:{amqps}/%2F", f"rediss://localhost:{rediss}"
    for name in SERVERS:
        organisations.new_party(tmp_path / name, name, broker, redis if name == "coordinator" else None, pem)
    for name in ("admin", "gateway-3"):
        warifu("party", "new", name, "--name", name, "--broker", broker, "--authority", pem)
    fingerprint = warifu("party", "found", "admin", *(f"{name}/card.json" for name in SERVERS)).stdout.strip()
    warifu("party", "accept", "worker-1", "membership", "--fingerprint", fingerprint[::-1], status=3)
    for name in SERVERS:
        organisations.accept(tmp_path / name, tmp_path / "membership", fingerprint.upper())
    folders = {name: read_folder(tmp_path / name) for name in [*SERVERS, "admin"]}
    exchanged = b"".join(path.read_bytes() for path in [*tmp_path.glob("*/card.json"), tmp_path / "definitions.json"])
    assert not [name for name, each in folders.items() if each.settings.broker.split(":")[2][:40].encode() in exchanged]

    configuration = (
        f"listeners.ssl.1 = 127.0.0.1:{amqps}\nssl_options.certfile = {pem}\nssl_options.keyfile = {key}\n"
        f"load_definitions = {tmp_path / 'definitions.json'}\n"
    )
    tls = [
        "--port",
        "0",
        "--tls-port",
        str(rediss),
        "--tls-cert-file",
        str(pem),
        "--tls-key-file",
        str(key),
        "--tls-auth-clients",
        "no",
    ]
    with ExitStack() as stack:
        node = stack.enter_context(rabbit_node(tmp_path / "rabbit", configuration))
        stack.enter_context(node.run())
        stack.enter_context(private_redis(tmp_path, rediss, *tls, "--appendonly", "yes"))
        wait_until(lambda: listens(amqps))
        for name in SERVERS:
            stack.enter_context(serving(tmp_path / name))
        wait_until(lambda: all_answer(tmp_path / "admin"), 60)
        admin = stack.enter_context(connect(tmp_path / "admin"))
        join(tmp_path / "ann", admin.users.invite("ann", "owner"))
        ann = stack.enter_context(connect(tmp_path / "ann"))
        assert ann.train(dataset("iris"), "target", steps=30).result(60).metrics["train_accuracy"] > 0.8

        # Certificates are verified.
        other = certificate(tmp_path / "other.pem")[0].read_text()
        settings, cluster = folders["admin"].settings, folders["admin"].keyring.cluster
        for host, authority in [("localhost", other), ("localhost", None), ("127.0.0.1", pem.read_text())]:
            with pytest.raises(WarifuError, match="SSLCertVerificationError"):
                RabbitBus(settings.broker.replace("localhost", host), cluster, 5, authority).mailbox(
                    "a", "a", [], print
                )
            assert "cannot be used" in RedisStore(redis.replace("localhost", host), cluster, authority).warnings()[0]

        # An account reaches only what is its own, and there is no guest.
        own = rabbit_bus(folders["gateway-1"]).broker
        for trespass in [
            lambda channel: channel.basic_get(own.queue("worker-1")),
            lambda channel: channel.queue_delete(own.queue("coordinator")),
            lambda channel: channel.exchange_delete(own.exchange("coordinator")),
            lambda channel: channel.queue_declare(own.queue("worker-9")),
            lambda channel: (channel.basic_publish(own.exchange("coordinator"), "worker-1", b""), channel.basic_qos()),
            lambda channel: (channel.basic_publish("", own.queue("worker-1"), b""), channel.basic_qos()),
        ]:
            caplog.clear()
            # The error names no reason where the channel closes before the next call, but pika's log does.
            with pika.Connection(own.parameters()) as connection, pytest.raises(pika.exceptions.AMQPChannelError):
                trespass(connection.channel())
            assert "ACCESS_REFUSED" in caplog.text
        with pytest.raises(WarifuError, match="Authentication"):
            RabbitBus(node.url, cluster).mailbox("a", "a", [], print)

        # A gateway comes, and another goes, while the cluster runs.
        fingerprint = warifu("--profile", "admin", "gateway", "add", "gateway-3/card.json").stdout.strip()
        node.control("import_definitions", tmp_path / "definitions.json")
        warifu("party", "accept", "gateway-3", "membership", "--fingerprint", fingerprint)
        stack.enter_context(serving(tmp_path / "gateway-3"))
        wait_until(lambda: all_answer(tmp_path / "ann"), 60)
        for number in (1, 2, 3):
            offer = Offer(
                client=f"trainers:small{number}", directory=str(repository / "tests" / "support"), users=("ann",)
            )
            Offers(read_folder(tmp_path / f"gateway-{number}")).put("task", offer)
        assert ann.federate("task", merges=2).result(60).arrays["count"] == 2**60 + 2000
        removed = ann.connection.rpc.gateway
        warifu("--profile", "admin", "gateway", "remove", removed)
        assert len(ann.jobs()) == 2
        assert removed not in [
            party["party"] for party in json.loads(warifu("--profile", "ann", "status", "--json").stdout)
        ]
        with pytest.raises(WarifuError, match="manage users and gateways"):
            ann.gateways.remove(ann.connection.rpc.gateway)
