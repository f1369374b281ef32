"""A coordinator that was restored from a backup learns from the other servers what was ordered since."""

from contextlib import suppress

from ..schemas.cluster import ADMIN, COORDINATOR
from ..schemas.errors import InputError
from ..schemas.people import Order
from ..schemas.wire import Signed
from .handlers.people import PeopleDesk


def heed(desk: PeopleDesk, signed: Signed) -> None:
    """Like a worker, it takes only the signer's word, and only about what is theirs."""
    order, signer, office = desk.keyring.verify(Order, signed), signed.signer, desk.office
    with desk.database.transaction():
        match order.action:
            case "enrol" if order.credential:
                desk.restore_user(order.credential)
            case "remove" | "purge" if signer == ADMIN:
                desk.database.insert("users", "IGNORE", name=order.subject, role="student", state="removed")
                desk.dismiss(order.subject, order.action == "purge")
            case "revoke":
                with suppress(InputError):  # the grant is newer than the backup too
                    office.consents.revoke(signer, order.subject)
                office.consents.end_lost_access(f"{signer} revoked the grant that it ran under.")
            case "erase":
                for found in desk.catalogue.where(signer, "secret AND id = ?2 AND owner = ?1", order.subject):
                    desk.delete(found, signer, None, copies=False)
            case "gateways" if order.credential:
                desk.set_gateways(order.credential)
        office.audit.write(
            signer, f"{order.action} (recovered)", order.subject, [signer] if signer != COORDINATOR else []
        )
        desk.journal.add(signed)
