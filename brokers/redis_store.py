"""The model store on Redis. A job is one hash, so one script changes it atomically, and one expiry ends it."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import PythonRespSerializer
from redis.retry import Retry

from ..schemas.errors import InputError, UnreachableError
from ..schemas.federation import Version
from .model_store import KEPT_DAYS, MAX_VERSIONS, versions_kept
from .tls import tls_context, untrusted

_SOCKET_SECONDS = 30
_CONNECT_SECONDS = 3
_NEARLY_FULL = 0.9
_SLICE_BYTES = 1 << 16
_DAY_SECONDS = 86_400

# The arguments are the version's number, its packed record, its model, and how many versions to keep.
# Redis does not undo a script that fails, so all checks come before the first write.
_COMMIT = """
local number, latest = tonumber(ARGV[1]), tonumber(redis.call('HGET', KEYS[1], 'latest') or -1)
if number <= latest then
    return redis.call('HGET', KEYS[1], 'version:' .. number) == ARGV[2] and 1 or 0
end
redis.call('HSET', KEYS[1], 'latest', number, 'version:' .. number, ARGV[2], 'model:' .. number, ARGV[3])
for old = math.max(0, latest - ARGV[4] + 1), math.min(latest, number - ARGV[4]) do
    redis.call('HDEL', KEYS[1], 'version:' .. old, 'model:' .. old)
end
return 1
"""


class _SlicingPacker(PythonRespSerializer):
    """Packs a command in slices. redis-py gives each one timeout, which a whole model could exceed on a slow link."""

    def __init__(self) -> None:
        super().__init__(_SLICE_BYTES, redis.ConnectionPool().get_encoder().encode)

    def pack(self, *arguments: Any) -> list[memoryview]:
        parts = map(memoryview, super().pack(*arguments))
        return [part[start : start + _SLICE_BYTES] for part in parts for start in range(0, len(part), _SLICE_BYTES)]


class _AuthorityConnection(redis.SSLConnection):
    """Trusts the authority alone, as for RabbitMQ. redis-py would add it to the system's."""

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> ssl.SSLSocket:
        return tls_context(self.ca_data, self.certfile, self.keyfile).wrap_socket(sock, server_hostname=self.host)


def client_for(url: str, authority: str | None = None) -> Any:
    """Return a client that does not retry by itself, since it cannot know whether a lost command ran.

    It is typed loosely because redis-py declares every result as possibly awaitable.
    """
    tls: dict[str, Any] = {}
    if authority and url.startswith("rediss:"):
        tls = {"ssl_ca_data": authority, "connection_class": _AuthorityConnection}
    try:
        return redis.Redis.from_url(
            url,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=_SOCKET_SECONDS,
            socket_connect_timeout=_CONNECT_SECONDS,
            command_packer=_SlicingPacker(),
            **tls,
        )
    except ValueError:
        raise InputError("Redis's address must look like redis://:PASSWORD@HOST:6379/0.") from None


class RedisStore:
    """A `ModelStore` that outlasts the coordinator's process."""

    def __init__(self, url: str, cluster: str, authority: str | None = None) -> None:
        self._redis = client_for(url, authority)
        self._cluster = cluster
        self._commit = self._redis.register_script(_COMMIT)

    @contextmanager
    def _key(self, job: str) -> Iterator[str]:
        """Yield a job's key, and turn any failure of Redis in the block into `UnreachableError`."""
        try:
            yield f"warifu:{self._cluster}:{job}"
        except redis.OutOfMemoryError:
            raise UnreachableError("Redis is full.", remedy="Raise its maxmemory.") from None
        except redis.RedisError as error:
            if isinstance(error.__context__, ssl.SSLCertVerificationError):
                raise untrusted("Redis", error.__context__) from None
            raise UnreachableError(
                f"Redis cannot be used ({type(error).__name__}).",
                remedy="Check that it runs and has room, and its address in the coordinator's settings.json.",
            ) from None

    def commit(self, job: str, version: Version, model: bytes) -> bool:
        arguments = [version.number, version.pack(), model, versions_kept(len(model))]
        with self._key(job) as key:
            return bool(self._commit([key], arguments))

    def versions(self, job: str) -> list[Version]:
        with self._key(job) as key:
            latest = int(self._redis.hget(key, "latest") or 0)
            # Later versions may be committed between the two commands.
            numbers = range(max(0, latest - MAX_VERSIONS), latest + MAX_VERSIONS)
            fields = [f"version:{number}" for number in numbers]
            return [Version.unpack(packed) for packed in self._redis.hmget(key, fields) if packed]

    def model(self, job: str, number: int) -> bytes | None:
        with self._key(job) as key:
            return self._redis.hget(key, f"model:{number}")

    def set_bases(self, job: str, bases: dict[str, int]) -> None:
        with self._key(job) as key:
            self._redis.hset(f"{key}:bases", mapping=bases)

    def bases(self, job: str) -> dict[str, int]:
        with self._key(job) as key:
            return {name.decode(): int(base) for name, base in self._redis.hgetall(f"{key}:bases").items()}

    def end(self, job: str, ended_at: float) -> None:
        expires_at = round(ended_at + KEPT_DAYS * _DAY_SECONDS)
        with self._key(job) as key:
            self._redis.expireat(key, expires_at)
            self._redis.expireat(f"{key}:bases", expires_at)

    def warnings(self) -> list[str]:
        try:
            with self._key(""):
                facts = self._facts()
        except UnreachableError as error:
            return [f"{error} Federated jobs wait for it."]
        if not facts:
            return ["Redis does not say whether it persists. Allow its account the command INFO."]
        warnings = []
        if not facts.get("aof_enabled", True):
            warnings.append("Redis does not persist, so a crash loses models. Set appendonly yes, appendfsync always.")
        elif facts.get("appendfsync", "always") != "always":
            warnings.append("Redis may lose its last writes in a crash. Set appendfsync always.")
        limit = facts.get("maxmemory", 0)
        if limit and facts.get("maxmemory_policy") != "noeviction":
            warnings.append("Redis may evict models. Set maxmemory-policy noeviction.")
        if limit and facts.get("used_memory", 0) > _NEARLY_FULL * limit:
            warnings.append("Redis is full, or nearly so, and federated jobs will wait for it. Raise maxmemory.")
        return warnings

    def _facts(self) -> dict[str, Any]:
        """Return what Redis says of itself. Hosted ones leave fields out, and refuse some of the commands."""
        facts: dict[str, Any] = {}
        with suppress(redis.ResponseError):
            facts |= self._redis.info("persistence") | self._redis.info("memory")
            facts |= self._redis.config_get("appendfsync")
        return facts

    def close(self) -> None:
        self._redis.close()
