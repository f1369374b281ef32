"""Reads a worker's checkpoints from its disk, and unseals them as a thief of its folder could."""

import sqlite3
from contextlib import closing

from warifu.party import contexts
from warifu.sharing.runtime.observer import CheckpointSaved


def query_store(folder_path, sql, *parameters):
    """Run one statement on a worker's database, and return its rows."""
    with closing(sqlite3.connect(folder_path / "shares.sqlite", timeout=20)) as database, database:
        return database.execute(sql, parameters).fetchall()


def unsealed_checkpoints(folder):
    """Return the content of every checkpoint that a worker holds now."""
    keyring = folder.keyring
    rows = query_store(folder.path, "SELECT job, checkpoint, sealed FROM checkpoints")
    return [keyring.unseal(keyring.name, contexts.checkpoint(job, name), sealed) for job, name, sealed in rows]


class CheckpointCollector:
    """Unseals each worker's checkpoints as they are saved, since they are deleted when the job ends."""

    def __init__(self):
        self.by_worker = {}

    def on_event(self, folder, event):
        if isinstance(event, CheckpointSaved):
            self.by_worker.setdefault(folder.keyring.name, set()).update(unsealed_checkpoints(folder))

    def contents(self):
        return [content for held in self.by_worker.values() for content in held]
