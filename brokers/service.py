"""What the coordinator, the workers and the gateways have in common."""

from abc import ABC, abstractmethod

from ..schemas.cluster import Member
from ..schemas.control import Message, Ping, Pong
from ..schemas.errors import NotPermittedError
from ..schemas.wire import software_version
from .bus import Bus
from .endpoint import Endpoint
from .folders import Folder


class Service(ABC):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        self.folder, self.keyring, self.bus = folder, folder.keyring, bus
        self.endpoint = Endpoint(folder, bus, self._handle)

    def start(self) -> None:
        self.endpoint.serve()

    def close(self) -> None:
        self.endpoint.close()

    def _handle(self, sender: Member, message: Message) -> Message | None:
        return Pong(version=software_version()) if isinstance(message, Ping) else self.handle(sender, message)

    @abstractmethod
    def handle(self, sender: Member, message: Message) -> Message | None: ...

    def not_served(self, sender: Member, message: Message) -> NotPermittedError:
        return NotPermittedError(f"{self.keyring.name} takes no {message.kind} from {sender.name}.")
