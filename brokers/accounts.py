"""A RabbitMQ account for each party, which can use only that party's queues and exchange."""

import base64
import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ..schemas.cluster import ADMIN, Membership
from .bus import USERS
from .rabbit.broker import SET_ASIDE, SET_ASIDE_LIMITS, Broker


def account_of(name: str) -> str:
    """All users share one. Each connection's queue is exclusive, and so closed to the others."""
    return USERS if name == ADMIN else name


def new_account(url: str, name: str) -> tuple[str, str]:
    """The address with a random password in it, and RabbitMQ's salted hash of that password."""
    parts, password, salt = urlsplit(url), secrets.token_hex(24), os.urandom(4)
    address = parts._replace(netloc=f"{quote(account_of(name))}:{password}@{parts.netloc.rpartition('@')[2]}").geturl()
    return address, base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def definitions(url: str, membership: Membership, password_hashes: Mapping[str, str]) -> dict[str, Any]:
    """For `rabbitmqctl import_definitions`. It holds no password."""
    broker, vhost = Broker(url, membership.cluster, 1), unquote(urlsplit(url).path[1:]) or "/"
    accounts = {account_of(name): hashed for name, hashed in password_hashes.items()}
    senders = [account_of(member.name) for member in membership.members]
    common = {"vhost": vhost, "durable": True, "auto_delete": False}

    def permissions(account: str) -> dict[str, str]:
        own = "user-[0-9a-f]+" if account == USERS else rf"{account}(-fleeting|\.[0-9a-f]+)?"
        heard = "gateway-[0-9]+" if account == USERS else ".+"
        queues, exchanges = re.escape(broker.queue("")) + own, re.escape(broker.exchange(""))
        # Binding a queue takes the right to write to it, and to read from the exchange.
        return {
            "configure": f"^{queues}$",
            "write": f"^({queues}|{exchanges}{account})$",
            "read": f"^({queues}|{exchanges}{heard})$",
        }

    return {
        "vhosts": [{"name": vhost}],
        "users": [
            {"name": name, "password_hash": hashed, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": []}
            for name, hashed in accounts.items()
        ],
        "permissions": [{"user": name, "vhost": vhost} | permissions(name) for name in accounts],
        "exchanges": [common | {"name": broker.exchange(name), "type": "direct", "arguments": {}} for name in senders],
        "queues": [common | {"name": broker.set_aside, "arguments": SET_ASIDE_LIMITS}],
        "bindings": [
            {"vhost": vhost, "source": broker.exchange(name), "routing_key": SET_ASIDE, "arguments": {}}
            | {"destination": broker.set_aside, "destination_type": "queue"}
            for name in senders
            if name != USERS
        ],
    }
