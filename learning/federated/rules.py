"""FedAvg, CO-OP and InFeMo (section 5 of the InFeMo paper): what an update weighs, and when a gateway is done."""

import math
from collections.abc import Sequence
from typing import Literal

from ...schemas.federation import FederatedPlan, News, Ticket, Update
from ...sharing.protocols.sums import WEIGHT_BITS

MAX_WEIGHT_FRACTION = 0.8
"""A sum that one member carries would show that member's update."""
_MAX_STEP_CORRECTION = 16.0
_MAX_LOCAL_JOBS = {"fedavg": 1, "infemo": 2, "co-op": 8}

Verdict = Literal["train", "upload", "discard"]


def weights(updates: Sequence[Update], version: int, corrects_steps: bool) -> list[float]:
    """For w + sum of weight * update. With fresh, complete updates that is the mean by rows (Eqs. 3 and 4).

    Only sums, quotients and roots are used, so every machine gets the same bits.
    """
    rows, shares = sum(update.rows for update in updates), []
    for update in updates:
        haste = math.sqrt(max(1.0, update.full_steps / update.steps)) if corrects_steps else 1.0
        shares.append(update.rows / rows / math.sqrt(1 + version - update.version) * min(haste, _MAX_STEP_CORRECTION))
    total, largest = math.fsum(shares), max(shares)
    if largest <= MAX_WEIGHT_FRACTION * total or len(shares) == 1:
        return shares
    rest = math.fsum(share for share in shares if share < largest)
    return [total * (MAX_WEIGHT_FRACTION if s == largest else (1 - MAX_WEIGHT_FRACTION) * s / rest) for s in shares]


def whole_weights(updates: Sequence[Update], version: int, corrects_steps: bool) -> list[int]:
    """None is zero, or the sum would be of fewer members than it seems."""
    return [max(1, round(math.ldexp(weight, WEIGHT_BITS))) for weight in weights(updates, version, corrects_steps)]


def co_op_share(plan: FederatedPlan, ticket: Ticket, version: int) -> float:
    """Algorithm 2's share of the gateway's model in the next one."""
    return 1 / math.sqrt(1 + plan.least_age + max(0, version - ticket.eligible_at))


def learning_rate(plan: FederatedPlan, version: int) -> float:
    return plan.learning_rate / (1 + plan.rate_decay * version)


def full_steps(plan: FederatedPlan, rows: int) -> int:
    return plan.epochs * math.ceil(min(rows, plan.most_rows) / plan.batch_size)


def verdict(plan: FederatedPlan, ticket: Ticket, news: News, steps: int, full: int, seconds: float) -> Verdict:
    """What a gateway does between two batches."""
    if plan.strategy == "co-op" and steps % full:
        return "train"
    if news.version > ticket.stale_after:
        return "discard"
    if steps and plan.strategy == "infemo" and seconds >= (news.deadline_seconds or math.inf):
        return "upload"
    overactive = news.version < ticket.eligible_at and not news.waived
    return "train" if steps < full * (_MAX_LOCAL_JOBS[plan.strategy] if overactive else 1) else "upload"
