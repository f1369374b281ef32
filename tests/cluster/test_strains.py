"""A broker as it is really run: with two clusters on it, under an alarm, and with a party that is served twice."""

import json
import shutil
from contextlib import ExitStack

import pytest
from certificates import write_authority, write_certificate
from command_line import run_command
from samples import dataset
from servers import free_ports, listens, rabbit_node, serving_all, wait_for_cluster, wait_until

from warifu.brokers.rabbit import RabbitBus
from warifu.client import connect
from warifu.local.serving import rabbit_bus, start_service
from warifu.local.setup import init_cluster
from warifu.party.folders import HEARTBEAT, read_folder
from warifu.schemas.errors import UnreachableError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(own_servers, tmp_path_factory):
    """A node with the definitions of the clusters "first" and "second", and their folder. The first is served."""
    folder = tmp_path_factory.mktemp("strains")
    with ExitStack() as stack:
        node = stack.enter_context(rabbit_node(folder / "rabbit"))
        stack.enter_context(node.run())
        for name in ("first", "second"):
            init_cluster(folder / name, 2, 1, node.url.replace("%2F", name), definitions=folder / f"{name}.json")
            node.control("import_definitions", folder / f"{name}.json")
        wait_until(lambda: node.control("list_users").count("users-") == 2)
        stack.enter_context(serving_all(folder / "first"))
        yield node, folder


def test_broker_may_ask_for_a_certificate_and_each_fault_of_tls_is_named(own_servers, tmp_path):
    authority, both = tmp_path / "authority.pem", tmp_path / "client.pem"
    key = write_certificate(authority)
    (port,) = free_ports(1)
    url = f"amqps://guest:guest@localhost:{port}/%2F"
    tls = {"certfile": authority, "keyfile": key, "cacertfile": write_authority(tmp_path / "clients.pem", both)}
    tls |= {"verify": "verify_peer", "fail_if_no_peer_cert": "true"}
    configuration = f"listeners.ssl.1 = 127.0.0.1:{port}\n" + "".join(
        f"ssl_options.{a} = {b}\n" for a, b in tls.items()
    )
    with rabbit_node(tmp_path / "rabbit", configuration) as node, node.run():
        wait_until(lambda: listens(port))
        bus = RabbitBus(url, "0" * 16, authority=authority.read_text(), certificate=str(both))
        bus.sign_in()
        bus.mailbox("a", "a", [], print).close()
        with pytest.raises(UnreachableError, match="certificate in settings"):
            RabbitBus(url, "0" * 16, authority=authority.read_text()).sign_in()
        with pytest.raises(UnreachableError, match=r"certificate that cannot be trusted: self.signed"):
            RabbitBus(url, "0" * 16, certificate=str(both)).mailbox("a", "a", [], print)


def test_second_cluster_takes_no_account_of_the_first(broker):
    _, folder = broker
    for name in ("first", "second"):
        findings = json.loads(run_command(["doctor", f"{name}/worker-1", "--json"], folder).stdout)
        assert [each["text"] for each in findings if each["check"] == "broker"] == ["It signs in, without TLS."]
    worker = read_folder(folder / "second" / "worker-1")
    with pytest.raises(UnreachableError, match="AMQP error 530"):
        RabbitBus(worker.settings.broker.replace("/second", "/first"), worker.keyring.cluster).sign_in()


def test_copy_of_a_running_party_is_told_so(broker):
    _, folder = broker
    copy = read_folder(shutil.copytree(folder / "first" / "gateway-1", folder / "copy"))
    with pytest.raises(UnreachableError, match="has another connection of this party"):
        start_service(copy, rabbit_bus(copy))


def test_alarm_is_named_and_fails_the_health_check_until_it_ends(broker):
    node, folder = broker
    heartbeat = folder / "first" / "worker-1" / HEARTBEAT
    wait_until(heartbeat.exists)
    node.control("set_vm_memory_high_watermark", "0.00001")
    try:
        wait_until(lambda: not heartbeat.exists())
        done = run_command(["--profile", "first/admin", "status"], folder)
        assert "RabbitMQ takes no messages, because it has raised an alarm (low on memory)" in done.stderr
    finally:
        node.control("set_vm_memory_high_watermark", "0.6")
    wait_for_cluster(folder / "first" / "admin")
    wait_until(heartbeat.exists)
    iris = dataset("iris")
    with connect(folder / "first" / "admin") as client:
        assert client.train(iris, iris.columns[-1], learner="linear").result().metrics["train_accuracy"] > 0.9
