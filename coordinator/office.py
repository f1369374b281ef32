"""What the coordinator's desks share."""

from ..brokers.model_store import MemoryStore, ModelStore
from ..party.service import Service
from ..schemas.cluster import EMBEDDED
from .stores.audit import Audit
from .stores.catalogue import Catalogue
from .stores.consents import Consents
from .stores.files import Repository
from .stores.inboxes import Inboxes
from .stores.jobs import Ledger
from .stores.orders import Journal
from .stores.schema import open_records
from .stores.tables import Shelf


class Office:
    def __init__(self, rpc: Service) -> None:
        self.rpc, self.keyring, self.folder = rpc, rpc.keyring, rpc.folder
        self.database = database = open_records(self.folder.path)
        self.audit, self.journal = Audit(database, self.keyring), Journal(database, rpc)
        self.catalogue, self.inboxes = Catalogue(database), Inboxes(database)
        self.repository, self.shelf = Repository(database, self.folder), Shelf(database)
        self.ledger = Ledger(database, self.audit, self.inboxes, self.shelf)
        self.consents = Consents(database, self.keyring, self.catalogue, self.inboxes, self.ledger)
        # Well inside the user's own deadline, so that they hear which worker is missing.
        self.patience_seconds = self.folder.settings.deadline_seconds / 4
        settings = self.folder.settings
        self.has_store = bool(settings.redis) or settings.broker == EMBEDDED
        self.store = (
            _redis_store(settings.redis, self.keyring.cluster, settings.authority) if settings.redis else MemoryStore()
        )

    def close(self) -> None:
        self.store.close()
        self.database.close()


def _redis_store(url: str, cluster: str, authority: str | None) -> ModelStore:
    from ..brokers.redis_store import RedisStore

    return RedisStore(url, cluster, authority)


class Desk:
    """Serves one family of requests."""

    def __init__(self, office: Office) -> None:
        self.office, self.database, self.keyring = office, office.database, office.keyring
        self.catalogue, self.inboxes, self.journal = office.catalogue, office.inboxes, office.journal
