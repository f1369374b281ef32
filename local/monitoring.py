"""What an operator sees of a running party: its log, and its metrics."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ..party.service import Service
from ..schemas.errors import InputError

# Only a party that serves metrics needs to load these.
if TYPE_CHECKING:
    from wsgiref.simple_server import WSGIServer

    from prometheus_client import Metric

_EXTRA_FIELDS = ("job", "keys", "resumed_at")
"""What a log call may pass in `extra`, to have it appear in its line."""


class JsonLines(logging.Formatter):
    """Formats each log record as one line of JSON that names the party."""

    def __init__(self, party: str) -> None:
        super().__init__()
        self._party = party

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"at": at, "level": record.levelname.lower(), "party": self._party, "message": record.getMessage()}
        for name in _EXTRA_FIELDS:
            if value := getattr(record, name, None):
                line[name] = value
        return json.dumps(line)


class _Collector:
    """Hands a service's metrics to Prometheus at each scrape."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, value in self._service.metrics().items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"warifu_{name}", name.replace("_", " "), value=value)
        yield from self._of_children()

    def _of_children(self) -> Iterator["Metric"]:
        """Yield the count of the party's further processes, and their usual metrics with each one's id as a label."""
        from prometheus_client import ProcessCollector
        from prometheus_client.core import GaugeMetricFamily, Metric

        children = self._service.child_processes()
        yield GaugeMetricFamily("warifu_child_processes", "child processes", value=len(children))
        families: dict[str, Metric] = {}
        for pid in children:
            for metric in ProcessCollector("warifu_child", lambda pid=pid: pid, registry=None).collect():
                family = families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                for sample in metric.samples:
                    family.add_sample(sample.name, {"pid": str(pid)}, sample.value)
        yield from families.values()


def serve_metrics(service: Service, address: str) -> "WSGIServer":
    """Start an HTTP server at [HOST:]PORT, for the caller to shut down. A bare port listens on loopback."""
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(service))
    host, _, port = address.rpartition(":")
    try:
        server, _thread = start_http_server(int(port), host or "127.0.0.1", registry)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"Metrics cannot be served at {address}: {error}.", remedy="Correct settings.json.") from None
    return server
