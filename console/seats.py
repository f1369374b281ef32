"""Whom the console acts as: the user of a profile, or any member of a practice consortium."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ..client import Client, join
from ..client.connection import Connection
from ..client.joining import read_token
from ..party.folders import KEYS, read_folder
from ..schemas.cluster import EMBEDDED
from ..schemas.errors import InputError
from .practice import Practice

_READING_SECONDS = 20.0
ACTING_SECONDS = 600.0
"""What a form has begun goes on through an outage this long. It is sent again meanwhile, and takes effect once."""
_KEPT_RESULTS = 16


class Seat:
    """One user, with a connection that is made at first use."""

    def __init__(self, profile: Path, connect: Callable[[], Connection], is_practice: bool) -> None:
        folder = read_folder(profile)
        if folder.role != "user":
            raise InputError(f"{profile} belongs to a server.", field="profile", remedy="Use a user's profile.")
        self.name = folder.keyring.name
        self.role = folder.keyring.member(self.name).user_role
        self.profile = profile
        self.is_practice = is_practice
        self.result_of: Callable[[str], Any] = lru_cache(_KEPT_RESULTS)(self._fetch_result)
        self._connect = connect
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    def reader(self) -> Client:
        """Return the client for pages, which soon say that the cluster is away."""
        client = self._client(_READING_SECONDS)
        if outage := client.connection.rpc.outage:
            raise outage
        return client

    def actor(self) -> Client:
        """Return the client for forms."""
        return self._client(ACTING_SECONDS)

    def _client(self, deadline_seconds: float) -> Client:
        with self._lock:
            self._connection = self._connection or self._connect()
            return Client.over(self._connection.with_deadline(deadline_seconds))

    def _fetch_result(self, job_id: str) -> Any:
        # A model's warnings are in its report too, which its page shows.
        return self._client(_READING_SECONDS).job(job_id, warn=lambda _: None).result(timeout=_READING_SECONDS)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class Seats:
    """All that one console can act as. There is none while a newcomer has yet to join."""

    def __init__(self, profile: str | None) -> None:
        self.by_name: dict[str, Seat] = {}
        self.new_profile: Path | None = None
        """A folder that was given as the profile, and has none yet."""
        self._stack = ExitStack()
        self._practice: Future[Practice] | None = None
        if profile is None:
            self._practice = self._stack.enter_context(ThreadPoolExecutor(1)).submit(self._open_practice)
        elif all(file.name == KEYS for file in Path(profile).glob("*")) and not Path(profile).is_file():
            self.new_profile = Path(profile)
        else:
            self._add_profile(Path(profile))

    @property
    def are_ready(self) -> bool:
        """Whether any practice consortium has been set up. If that has failed, this raises why."""
        return self._practice is None or (self._practice.done() and bool(self._practice.result()))

    def _open_practice(self) -> Practice:
        practice = self._stack.enter_context(closing(Practice()))
        for name in practice.users:
            self._add_practice(practice, name)
        return practice

    def _add_practice(self, practice: Practice, name: str) -> Seat:
        seat = self.by_name[name] = Seat(practice.profile(name), partial(practice.connect, name), is_practice=True)
        return self._stack.enter_context(closing(seat))

    def _add_profile(self, profile: Path) -> Seat:
        seat = Seat(profile, partial(Connection.to_cluster, profile), is_practice=False)
        self.by_name = {seat.name: seat}  # practice must not be mistaken for the real thing beside it
        self.new_profile = None
        return self._stack.enter_context(closing(seat))

    def join(self, token: str, directory: str, certificate: str | None = None) -> Seat:
        """Enrol a newcomer, and return their seat. A token of the practice consortium needs no folder."""
        contents, invitation = read_token(token)
        if contents.broker == EMBEDDED and self._practice:
            practice = self._practice.result()
            practice.enrol(invitation.name, token)
            return self._add_practice(practice, invitation.name)
        if not directory:
            raise InputError("Your keys need a folder.", field="directory", remedy="Name a new one.")
        profile = Path(directory).expanduser()
        join(profile, token, certificate=certificate)
        return self._add_profile(profile)

    def close(self) -> None:
        if self._practice:
            self._practice.exception()  # this waits until it has put all its parts on the stack
        self._stack.close()
