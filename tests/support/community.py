"""A cluster with several users: the real services on the embedded bus, each of which can be stopped."""

import itertools
import shutil
from contextlib import ExitStack

from servers import wait_until

from warifu.client import Client, join
from warifu.client.connection import Connection
from warifu.csp_gateway.offers import Offer, Offers
from warifu.local.backups import back_up
from warifu.local.serving import start_service
from warifu.local.setup import init_cluster
from warifu.party.folders import read_folder
from warifu.party.observing import unobserved
from warifu.research.leaks.tapping import TappedBus

WAIT_SECONDS = 20


class Community:
    """The servers and the admin of one cluster, with each party's folder in `directory`."""

    def __init__(self, directory, workers=2, gateways=1, observe=unobserved):
        self.directory = directory
        self.bus = TappedBus()
        self.services = {}
        """The servers that are running, by name."""
        self._observe = observe
        self._clients = ExitStack()
        self._numbers = itertools.count()
        self.servers = [name for name in init_cluster(directory, workers, gateways, "embedded") if name != "admin"]
        for name in reversed(self.servers):  # the coordinator starts last, and stops first
            self.start(name)
        self.admin = self.connect("admin")

    def close(self):
        self._clients.close()
        for name in self.servers:
            if name in self.services:
                self.stop(name)

    # Servers.

    def start(self, name):
        self.services[name] = start_service(read_folder(self.directory / name), self.bus, self._observe)

    def stop(self, name):
        self.services.pop(name).close()

    def back_up(self, name):
        back_up(self.directory / name, self.directory / f"{name}.backup")

    def restore(self, name):
        """Restart a server from its backup."""
        self.stop(name)
        shutil.rmtree(self.directory / name)
        (self.directory / f"{name}.backup").rename(self.directory / name)
        self.start(name)

    @property
    def coordinator(self):
        return self.services["coordinator"]

    @property
    def database(self):
        """The coordinator's database."""
        return self.coordinator._database

    def shorten_patience(self, seconds):
        """Set how long the coordinator waits for a worker to acknowledge an order."""
        self.coordinator._delivery.patience_seconds = seconds

    def sweep(self):
        """Have the coordinator delete what has expired, as it does once a minute."""
        self.coordinator._sweeper.sweep()

    def offer(self, number, task, **fields):
        """Have the gateway of this number offer a federated task."""
        Offers(read_folder(self.directory / f"gateway-{number}")).put(task, Offer(**fields))

    def disk(self, party):
        """Return the bytes of every file in a party's folder."""
        return b"".join(path.read_bytes() for path in (self.directory / party).rglob("*") if path.is_file())

    # Users.

    def connect(self, name):
        """Return a new client for a user who has joined."""
        connection = Connection(read_folder(self.directory / name), self.bus)
        client = self._clients.enter_context(Client.over(connection))
        client.name = name
        return client

    def unique(self, stem):
        """Return a name that has not been used in this community."""
        return f"{stem}{next(self._numbers)}"

    def user(self, role="owner", name=None):
        """Invite a user, have them join, and return their client."""
        name = name or self.unique(role)
        join(self.directory / name, self.admin.users.invite(name, role), self.bus)
        return self.connect(name)

    def file(self, content):
        """Write bytes, or a DataFrame as CSV, to a new local file, and return its path."""
        path = self.directory / self.unique("file")
        path.write_bytes(content if isinstance(content, bytes) else content.to_csv(index=False).encode())
        return path

    def table(self, owner, frame, reader=None, **options):
        """Store a secret table, give any `reader` access, and return its address."""
        added = owner.data.add(self.file(frame), f"{owner.name}/{self.unique('t')}", secret=True, **options)
        if reader:
            owner.data.share(added.path, reader.name)
        return f"warifu://{added.path}"

    def read(self, user, path):
        """Download an item as this user, and return its bytes."""
        local_path = self.directory / self.unique("out")
        user.data.get(path, local_path)
        return local_path.read_bytes()


def deliver_orders(coordinator, *orders):
    """Have the coordinator pass these orders on unchecked, and wait until the workers have every order."""
    for order in orders:
        coordinator._orders.add(order)
    coordinator._delivery.require_workers(WAIT_SECONDS)


def entries(user, kind):
    """Return the entries of one kind in a user's inbox."""
    return [entry for entry in user.inbox.list() if entry.kind == kind]


def approve_all(*users, kind="consent", **options):
    """Have these users approve every question of one kind."""
    for user in users:
        for entry in entries(user, kind):
            user.inbox.approve(entry.id, **options)


def train_exactly(submitter, owners, *arguments, **options):
    """Submit a job for an exact result, have these owners approve it, and return it."""
    job = submitter.train(*arguments, exact=True, **options)
    approve_all(*owners, exact=True)
    return job


def logged_refusal(user, text, witness=None):
    """Return the last refusal in a user's log that holds this text. Wait for it, since servers report on their own."""

    def matching_events():
        return [event for event in user.log() if text in (event.refusal or "") and witness in (None, event.witness)]

    return wait_until(matching_events, WAIT_SECONDS, text)[-1]
