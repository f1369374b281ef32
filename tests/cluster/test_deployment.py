"""The blocks of docs/deployment.md, run in order on one machine, with its own host, ports and folders."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from servers import free_ports, process, rabbit_node, wait_for_cluster, wait_until

pytestmark = pytest.mark.slow

SERVERS = ["coordinator", "worker-1", "worker-2", "gateway-1", "gateway-2"]


def test_deployment(own_servers, repository, iris_csv, tmp_path):
    broker_port, redis_port = free_ports(2)
    programs = Path(sys.executable).parent
    page = (repository / "docs" / "deployment.md").read_text()
    for written, here in [
        ("amqps://broker.example.org", f"amqps://localhost:{broker_port}"),
        ("broker.example.org", "localhost"),
        ("= 5671", f"= 127.0.0.1:{broker_port}"),
        (":6379", f":{redis_port}"),
        ("/opt/warifu/bin", str(programs)),
        ("/etc/rabbitmq", str(tmp_path)),
        ("/var/lib/warifu", str(tmp_path)),
        ("chown rabbitmq", "ls"),
    ]:
        page = page.replace(written, here)
    blocks = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    _build, _install, certificates, rabbit, redis, parties, found, definitions, accept, unit, status = blocks

    def run(block):
        environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(["bash", "-ec", block], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(certificates)
    run("openssl verify -x509_strict -CAfile ca.pem broker.pem")  # as Python 3.13 does
    with ExitStack() as stack:
        node = stack.enter_context(rabbit_node(tmp_path / "rabbit"))
        (tmp_path / "rabbit" / "rabbitmq.conf").write_text(rabbit)
        node.port = broker_port
        stack.enter_context(node.run())
        (tmp_path / "redis.conf").write_text(f"{redis}port {redis_port}\ndir {tmp_path}\n")
        stack.enter_context(process(["redis-server", tmp_path / "redis.conf"], tmp_path / "redis.log"))

        run(parties)
        for name in SERVERS:
            shutil.copy(tmp_path / name / f"{name}.card.json", tmp_path)
        fingerprint = run(found).strip()
        _, command, file = definitions.split()
        node.control(command, tmp_path / file)
        wait_until(
            lambda: (
                "study" in node.control("list_vhosts") and "from.users" in node.control("list_exchanges", "-p", "study")
            )
        )
        for name in SERVERS:
            run(accept.replace("worker-1", name).replace("1f0c 9a2e ...", fingerprint))
            start = re.search("ExecStart=(.*)", unit)[1].replace("%i", name)
            stack.enter_context(process(start.split(), tmp_path / f"{name}.log"))
        wait_for_cluster(tmp_path / "admin")
        assert set(SERVERS) <= set(run(status).split())
        assert "ccuracy" in run(f"warifu --profile admin train {iris_csv} --target target --learner linear")
