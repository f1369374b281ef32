"""The embedded default: the real services as threads of this process, on the embedded bus."""

import logging
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from ..brokers.embedded import EmbeddedBus
from ..party.folders import read_folder
from ..party.observing import Observe, unobserved
from ..schemas.cluster import ADMIN, EMBEDDED
from .serving import exclusive, start_service
from .setup import init_cluster

# The client reports whatever goes wrong, so the services need not also print it.
logging.getLogger("warifu").addHandler(logging.NullHandler())


class EmbeddedCluster:
    def __init__(
        self, workers_or_directory: int | Path, bus: EmbeddedBus | None = None, observe: Observe = unobserved
    ) -> None:
        """A cluster in a given directory lasts. Otherwise its keys, tables and jobs are deleted when it closes."""
        self.bus = bus or EmbeddedBus()
        with ExitStack() as stack:
            if isinstance(workers_or_directory, Path):
                self.directory = workers_or_directory
                stack.enter_context(exclusive(self.directory))
            else:
                self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warifu-")))
                init_cluster(self.directory, workers_or_directory, 1, EMBEDDED)
            names = [member.name for member in read_folder(self.directory / ADMIN).keyring.membership.members]
            self.folders = {name: read_folder(self.directory / name) for name in names}
            self.admin = self.folders[ADMIN]
            # The coordinator starts last and so stops first, before it can take the others for failed.
            self.services = {
                name: stack.enter_context(closing(start_service(self.folders[name], self.bus, observe)))
                for name in reversed(names)
                if name != ADMIN
            }
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()
