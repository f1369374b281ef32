"""A cluster with several users: the real services on the embedded bus, each of which can be stopped."""

import itertools
import shutil
from contextlib import ExitStack

from servers import wait_until

from warifu.client import connect, join
from warifu.client.connection import Connection
from warifu.csp_gateway.offers import Offer, Offers
from warifu.local.backups import back_up
from warifu.local.serving import start_service
from warifu.local.setup import init_cluster
from warifu.party.folders import read_folder
from warifu.party.observing import unobserved
from warifu.research.leaks.recording import TappedBus


class Community:
    def __init__(self, directory, workers=2, gateways=1, observe=unobserved):
        self._observe = observe
        self.directory, self.bus, self.services = directory, TappedBus(), {}
        self._stack, self._numbers = ExitStack(), itertools.count()
        self.servers = init_cluster(directory, workers, gateways, "embedded")[:-1]
        for name in reversed(self.servers):
            self.start(name)
        self.admin = self.connect("admin")

    def close(self):
        self._stack.close()
        for name in self.servers:
            if name in self.services:
                self.stop(name)

    def start(self, name):
        self.services[name] = start_service(read_folder(self.directory / name), self.bus, self._observe)

    def stop(self, name):
        self.services.pop(name).close()

    def back_up(self, name):
        back_up(self.directory / name, self.directory / f"{name}.backup")

    def restore(self, name):
        self.stop(name)
        shutil.rmtree(self.directory / name)
        (self.directory / f"{name}.backup").rename(self.directory / name)
        self.start(name)

    @property
    def office(self):
        return self.services["coordinator"].office

    @property
    def database(self):
        """The coordinator's database."""
        return self.office.database

    def shorten_patience(self, seconds):
        """How long the coordinator waits for a worker to acknowledge an order."""
        self.office.patience_seconds = seconds

    def connect(self, name):
        client = self._stack.enter_context(connect())
        client._connection, client.name = Connection(read_folder(self.directory / name), self.bus), name
        return client

    def unique(self, stem):
        return f"{stem}{next(self._numbers)}"

    def user(self, role="owner", name=None):
        name = name or self.unique(role)
        join(self.directory / name, self.admin.users.invite(name, role), self.bus)
        return self.connect(name)

    def file(self, content):
        """Bytes, or a DataFrame as CSV."""
        path = self.directory / self.unique("file")
        path.write_bytes(content if isinstance(content, bytes) else content.to_csv(index=False).encode())
        return path

    def table(self, owner, frame, reader=None, **options):
        """Stores a secret table, and returns its address."""
        path = owner.data.add(self.file(frame), f"{owner.name}/{self.unique('t')}", secret=True, **options).path
        if reader:
            owner.data.share(path, reader.name)
        return f"warifu://{path}"

    def offer(self, number, task, **fields):
        Offers(read_folder(self.directory / f"gateway-{number}")).put(task, Offer(**fields))

    def read(self, user, path):
        user.data.get(path, out := self.directory / self.unique("out"))
        return out.read_bytes()

    def disk(self, party):
        return b"".join(path.read_bytes() for path in (self.directory / party).rglob("*") if path.is_file())


def deliver_orders(coordinator, *orders):
    """Have the coordinator pass these orders on unchecked, and wait until the workers have every order."""
    for order in orders:
        coordinator.office.journal.add(order)
    coordinator.office.journal.require_workers(20)


def entries(user, kind):
    return [entry for entry in user.inbox.list() if entry.kind == kind]


def approve_all(*users, kind="consent"):
    for user in users:
        for entry in entries(user, kind):
            user.inbox.approve(entry.id)


def logged_refusal(user, text, witness=None):
    """Waits for it, since a gateway or a worker reports on its own time."""

    def found():
        return [event for event in user.log() if text in (event.refusal or "") and witness in (None, event.witness)]

    return wait_until(found, 20, text)[-1]
