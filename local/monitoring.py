"""What an operator sees of a running party: its log, and its metrics."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ..party.service import Service
from ..schemas.errors import InputError


class JsonLines(logging.Formatter):
    def __init__(self, party: str) -> None:
        super().__init__()
        self._party = party

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        facts = {name: value for name in ("job", "keys", "resumed_at") if (value := getattr(record, name, None))}
        line = {"at": at, "level": record.levelname.lower(), "party": self._party, "message": record.getMessage()}
        return json.dumps(line | facts)


class _Collector:
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, value in self._service.figures().items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"warifu_{name}", name.replace("_", " "), value=value)


def serve_metrics(service: Service, address: str) -> Any:
    """Returns the server, to shut down. A bare port listens on loopback."""
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

    registry, (host, _, port) = CollectorRegistry(), address.rpartition(":")
    ProcessCollector(registry=registry)
    registry.register(_Collector(service))
    try:
        return start_http_server(int(port), host or "127.0.0.1", registry)[0]
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"Metrics cannot be served at {address}: {error}. Correct settings.json.") from None
