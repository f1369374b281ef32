"""The embedded default: the real services as threads of this process, on the embedded bus."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from ..brokers.embedded import EmbeddedBus
from ..brokers.folders import read_folder
from ..schemas.cluster import ADMIN
from .serving import start_service
from .setup import init_cluster


class EmbeddedCluster:
    """Its keys, tables and jobs are deleted when it closes."""

    def __init__(self, workers: int, bus: EmbeddedBus | None = None) -> None:
        self.bus = bus or EmbeddedBus()
        with ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warifu-")))
            names = init_cluster(self.directory, workers, 1, "embedded")
            self.folders = {name: read_folder(self.directory / name) for name in names}
            self.admin = self.folders[ADMIN]
            # The coordinator starts last and so stops first, before it can take the others for failed.
            for name in reversed(names):
                if name != ADMIN:
                    stack.enter_context(closing(start_service(self.folders[name], self.bus)))
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()
