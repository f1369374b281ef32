"""The embedded default: the real services as threads of this process, on the embedded bus."""

import logging
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from ..brokers.embedded import EmbeddedBus
from ..party.folders import read_folder
from ..party.observing import Observe, unobserved
from ..party.service import Service
from ..schemas.cluster import ADMIN, EMBEDDED
from .serving import exclusive, start_service
from .setup import init_cluster

# The client reports whatever goes wrong, so the services need not also print it.
logging.getLogger("warifu").addHandler(logging.NullHandler())


class EmbeddedCluster:
    """All the servers of a cluster, running in this process.

    Given a directory, it serves the cluster there, which lasts. Given a number of workers, it makes a new one, whose
    keys, tables and jobs are deleted when it closes.
    """

    def __init__(
        self, workers_or_directory: int | Path, bus: EmbeddedBus | None = None, observe: Observe = unobserved
    ) -> None:
        self.bus = bus or EmbeddedBus()
        with ExitStack() as stack:
            if isinstance(workers_or_directory, Path):
                self.directory = workers_or_directory
                stack.enter_context(exclusive(self.directory))
            else:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="warifu-"))
                self.directory = Path(scratch)
                init_cluster(self.directory, workers=workers_or_directory, gateways=1, broker=EMBEDDED)
            membership = read_folder(self.directory / ADMIN).keyring.membership
            names = [member.name for member in membership.members]
            self.folders = {name: read_folder(self.directory / name) for name in names}
            self.admin = self.folders[ADMIN]
            # The coordinator starts last and so stops first, before it can take the others for failed.
            self.services: dict[str, Service] = {}
            for name in reversed(names):
                if name != ADMIN:
                    service = start_service(self.folders[name], self.bus, observe)
                    self.services[name] = stack.enter_context(closing(service))
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()
