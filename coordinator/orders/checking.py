"""Checks the signed order that comes with a user's request."""

from ...party.keys import Keyring
from ...schemas.cluster import ADMIN
from ...schemas.errors import NotPermittedError
from ...schemas.people import Order
from ...schemas.wire import Signed, refuse_if_padded


def checked_order(
    keyring: Keyring, signed: Signed | None, signer: str, *actions: str, subject: str | None = None
) -> Order:
    """Return an order, or refuse unless `signer` signed it for one of these actions, and for `subject` if given."""
    if signed is not None and signed.signer == signer:
        # Only the admin's orders may be long, because one of them carries the cluster's membership.
        order = keyring.verify(Order, signed if signer == ADMIN else refuse_if_padded(signed))
        if order.action in actions and subject in (None, order.subject):
            return order
    raise NotPermittedError(f"That needs an order to {actions[0]} which {signer} has signed.")
