"""One contract for both model stores, and what is particular to Redis."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import redis
from certificates import write_certificate
from servers import Proxy, free_ports, private_redis

from warifu.brokers import model_store, redis_store
from warifu.brokers.model_store import MemoryStore
from warifu.brokers.redis_store import RedisStore
from warifu.party.keys import new_id
from warifu.schemas.errors import UnreachableError
from warifu.schemas.federation import Version


@pytest.fixture(params=["memory", "redis"])
def store(request):
    if request.param == "memory":
        store = MemoryStore()
    else:
        store = RedisStore(request.getfixturevalue("servers").redis_url, new_id())
    with closing(store):
        yield store


def version(number, at=0):
    return Version(number=number, at=float(at), ages={"gateway-1": 2})


def test_commit_happens_once_and_never_goes_back(store):
    assert store.versions("a") == []
    assert store.model("a", 0) is None
    assert store.bases("a") == {}
    assert [store.commit("a", version(n), bytes([n])) for n in (0, 1, 1, 0)] == [True] * 4
    assert not store.commit("a", version(1, at=9), b"other")
    assert store.versions("a") == [version(0), version(1)]
    assert store.model("a", 1) == b"\x01"
    assert store.model("b", 1) is None


def test_one_of_racing_commits_wins(store):
    def commit(number, racer):
        return store.commit("a", version(number, at=racer), bytes([racer]))

    with ThreadPoolExecutor(8) as pool:
        for number in range(10):
            won = list(pool.map(commit, [number] * 8, range(8)))
            assert won.count(True) == 1
            assert store.model("a", number) == bytes([won.index(True)])


@pytest.mark.parametrize(("size", "kept"), [(10, 20), (200, 5), (5000, 2)])
def test_retention_is_bounded_by_number_and_by_size(store, monkeypatch, size, kept):
    monkeypatch.setattr(model_store, "MAX_BYTES", 1000)
    for number in range(30):
        store.commit("a", version(number), bytes(size))
    assert [each.number for each in store.versions("a")] == list(range(30 - kept, 30))
    assert [number for number in range(30) if store.model("a", number)] == list(range(30 - kept, 30))
    store.commit("a", version(90), bytes(size))  # as when the store has lost its last writes
    assert [number for number in range(91) if store.model("a", number)] == [90]


def test_bases_are_kept_for_each_gateway(store):
    store.set_bases("a", {"gateway-1": 0, "gateway-2": 0})
    store.set_bases("a", {"gateway-2": 7})
    store.end("a", time.time())
    assert store.bases("a") == {"gateway-1": 0, "gateway-2": 7}


def test_every_key_of_an_ended_job_expires(servers):
    cluster = new_id()
    with closing(RedisStore(servers.redis_url, cluster)) as store, redis.from_url(servers.redis_url) as raw:
        store.commit("a", version(0), b"x")
        store.set_bases("a", {"gateway-1": 0})
        store.end("a", time.time())
        assert [raw.ttl(key) > 29 * 86400 for key in raw.keys(f"*{cluster}*")] == [True, True]


def test_commit_whose_reply_is_lost_counts_once(servers):
    address = urlsplit(servers.redis_url)
    with (
        closing(Proxy((address.hostname, address.port))) as proxy,
        closing(RedisStore(f"redis://127.0.0.1:{proxy.port}", new_id())) as store,
    ):
        store.commit("a", version(0), b"first")
        proxy.drops_replies = True
        with pytest.raises(UnreachableError):
            store.commit("a", version(1), b"second")
        proxy.drops_replies = False
        assert store.model("a", 1) == b"second"
        assert store.commit("a", version(1), b"second")
        assert store.versions("a") == [version(0), version(1)]


def test_warnings_name_a_redis_that_is_away_or_does_not_persist(servers):
    (port,) = free_ports(1)
    (warning,) = RedisStore(f"redis://:hunter2@127.0.0.1:{port}", "c").warnings()
    assert "cannot be used" in warning
    assert "hunter2" not in warning
    with closing(RedisStore(servers.redis_url, "c")) as store, redis.from_url(servers.redis_url) as raw:
        raw.config_set("appendonly", "no")
        assert "does not persist" in store.warnings()[0]
        raw.config_set("appendonly", "yes")
        raw.config_set("appendfsync", "always")
        assert store.warnings() == []


def test_warnings_name_a_redis_that_is_full_forgetful_or_secretive(own_servers, tmp_path):
    (port,) = free_ports(1)
    url = f"redis://127.0.0.1:{port}"
    with private_redis(tmp_path, port), closing(RedisStore(url, "c")) as store, redis.from_url(url) as raw:
        raw.config_set("appendonly", "yes", "appendfsync", "everysec", "maxmemory", 1000)
        forgetful, full = store.warnings()
        assert "appendfsync always" in forgetful
        assert "Redis is full" in full
        with pytest.raises(UnreachableError, match="Redis is full"):
            store.set_bases("a", {"gateway-1": 0})
        raw.execute_command("ACL", "SETUSER", "default", "-info")
        assert store.warnings() == ["Redis does not say whether it persists. Allow its account the command INFO."]


@pytest.mark.slow
def test_model_that_takes_longer_than_the_timeout_to_send_is_stored(servers, monkeypatch):
    monkeypatch.setattr(redis_store, "_SOCKET_SECONDS", 3)
    address = urlsplit(servers.redis_url)
    model = bytes(60 << 20)
    with (
        closing(Proxy((address.hostname, address.port), megabits_a_second=100)) as proxy,
        closing(RedisStore(f"redis://127.0.0.1:{proxy.port}", new_id())) as store,
    ):
        assert store.commit("a", version(0), model)
        assert store.versions("a") == [version(0)]
        store.end("a", 0)


def test_authority_replaces_the_systems_and_a_refused_certificate_is_named(own_servers, tmp_path, monkeypatch):
    own, other = tmp_path / "own.pem", tmp_path / "other.pem"
    key, _ = write_certificate(own), write_certificate(other)
    monkeypatch.setenv("SSL_CERT_FILE", str(own))
    (port,) = free_ports(1)
    tls = ["--port", 0, "--tls-port", port, "--tls-cert-file", own, "--tls-key-file", key, "--tls-auth-clients", "no"]
    url = f"rediss://localhost:{port}"
    with private_redis(tmp_path, port, *map(str, tls)):
        assert RedisStore(url, "c").bases("a") == RedisStore(url, "c", own.read_text()).bases("a") == {}
        with pytest.raises(UnreachableError, match=r"Redis has a certificate that cannot be trusted: self.signed"):
            RedisStore(url, "c", other.read_text()).bases("a")
