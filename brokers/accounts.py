"""Defines a RabbitMQ account for each party, which can use only that party's queues and exchange."""

import base64
import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ..schemas.cluster import ADMIN, Membership
from .bus import USERS
from .rabbit.broker import SET_ASIDE, SET_ASIDE_LIMITS, Broker

_PASSWORD_BYTES = 24
_SALT_BYTES = 4
_SUFFIX_BYTES = 6


class Login(NamedTuple):
    """An account, as the broker knows it."""

    user: str
    password_hash: str
    """RabbitMQ's salted hash of the password."""


class Account(NamedTuple):
    """A new account, as its party and as the broker each know it."""

    address: str
    """The broker's URL, with the account's name and password in it."""
    login: Login


def sender_of(name: str) -> str:
    """Return the name under which a party sends.

    All users have the same one, and one account. Each connection's queue is exclusive, and so closed to the others.
    """
    return USERS if name == ADMIN else name


def new_account(url: str, name: str) -> Account:
    """Make an account with a random password for a party, on the broker at `url`."""
    password = secrets.token_hex(_PASSWORD_BYTES)
    parts = urlsplit(url)
    host_and_port = parts.netloc.rpartition("@")[2]
    # Accounts are the whole broker's, so another cluster's party of this name must get another.
    user = f"{sender_of(name)}-{secrets.token_hex(_SUFFIX_BYTES)}"
    address = parts._replace(netloc=f"{quote(user)}:{password}@{host_and_port}").geturl()
    salt = os.urandom(_SALT_BYTES)
    salted_hash = salt + hashlib.sha256(salt + password.encode()).digest()
    return Account(address, Login(user, base64.b64encode(salted_hash).decode()))


def definitions(url: str, membership: Membership, logins: Mapping[str, Login]) -> dict[str, Any]:
    """Return a cluster's accounts, rights and exchanges for `rabbitmqctl import_definitions`. They hold no password."""
    broker = Broker(url, membership.cluster, deadline_seconds=1)
    vhost = unquote(urlsplit(url).path[1:]) or "/"
    senders = [sender_of(member.name) for member in membership.members]
    durable = {"vhost": vhost, "durable": True, "auto_delete": False}
    return {
        "vhosts": [{"name": vhost}],
        "users": [
            {"name": name, "password_hash": hashed, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": []}
            for name, hashed in logins.values()
        ],
        "permissions": [
            {"user": login.user, "vhost": vhost, **_permissions(broker, sender_of(name))}
            for name, login in logins.items()
        ],
        "exchanges": [
            {**durable, "name": broker.exchange(name), "type": "direct", "arguments": {}} for name in senders
        ],
        "queues": [{**durable, "name": broker.set_aside, "arguments": SET_ASIDE_LIMITS}],
        "bindings": [
            {
                "vhost": vhost,
                "source": broker.exchange(name),
                "routing_key": SET_ASIDE,
                "arguments": {},
                "destination": broker.set_aside,
                "destination_type": "queue",
            }
            for name in senders
            if name != USERS
        ],
    }


def _permissions(broker: Broker, account: str) -> dict[str, str]:
    """Return the patterns of the queues and exchanges that an account may configure, write and read."""
    if account == USERS:
        own_addresses = "user-[0-9a-f]+"
        senders = "gateway-[0-9]+"
    else:
        own_addresses = rf"{account}(-fleeting|\.[0-9a-f]+)?"
        senders = ".+"
    own_queues = re.escape(broker.queue("")) + own_addresses
    exchange_prefix = re.escape(broker.exchange(""))
    # Binding a queue takes the right to write to it, and to read from the exchange.
    return {
        "configure": f"^{own_queues}$",
        "write": f"^({own_queues}|{exchange_prefix}{account})$",
        "read": f"^({own_queues}|{exchange_prefix}{senders})$",
    }
