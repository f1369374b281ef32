"""Leaves a record with the workers whenever access to an item is taken away.

The workers do nothing with it. But a coordinator that is restored from a backup gets it back from them, and takes the
access away again.
"""

import time
from typing import Literal

from ...party.keys import Keyring
from ...schemas.people import Order
from ..stores.orders import OrderStore

Withdrawal = Literal["unshare", "unpublish", "unconfirm", "delete", "leave"]


class Withdrawals:
    """Records withdrawals as orders that the coordinator signs."""

    def __init__(self, keyring: Keyring, orders: OrderStore) -> None:
        self._keyring = keyring
        self._orders = orders

    def record(self, action: Withdrawal, subject: str, user: str | None = None) -> None:
        """Record a withdrawal. Its subject is an item's id, or a space's name."""
        self._orders.add(self._keyring.sign(Order(action=action, subject=subject, user=user, at=time.time())))
