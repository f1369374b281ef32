"""FedAvg, CO-OP and InFeMo (section 5 of the InFeMo paper): what an update weighs, and when a gateway is done.

An update's age is the number of merges since the version that it started from. A gateway is overactive while too few
merges have passed since its last one. Its work is outdated once too many have.
"""

import math
from collections.abc import Sequence
from typing import Literal

from ...schemas.federation import FederatedPlan, News, Ticket, Update
from ...sharing.protocols.sums import WEIGHT_BITS

MAX_WEIGHT_FRACTION = 0.8
"""No member has more of a sum's weight, because a sum that one member carries would show that member's update."""
_MAX_STEP_CORRECTION = 16.0
_MAX_LOCAL_JOBS = {"fedavg": 1, "infemo": 2, "co-op": 8}
"""How many local jobs an overactive gateway runs before it uploads anyway."""

Verdict = Literal["train", "upload", "discard"]


def weights(updates: Sequence[Update], version: int, corrects_steps: bool) -> list[float]:
    """Return each update's weight in `model + sum(weight * update)`.

    With fresh, complete updates that is the mean by rows (Eqs. 3 and 4). An old update weighs less. With
    `corrects_steps`, one that was cut short weighs more. Only sums, quotients and roots are used, so every machine gets
    the same bits.
    """
    total_rows = sum(update.rows for update in updates)
    uncapped = []
    for update in updates:
        age = version - update.version
        correction = _step_correction(update) if corrects_steps else 1.0
        uncapped.append(update.rows / total_rows / math.sqrt(1 + age) * correction)
    return _capped(uncapped)


def _step_correction(update: Update) -> float:
    shortfall = max(1.0, update.full_steps / update.steps)
    return min(math.sqrt(shortfall), _MAX_STEP_CORRECTION)


def _capped(weights: list[float]) -> list[float]:
    """Hold the largest weight to `MAX_WEIGHT_FRACTION` of the total, and spread its excess over the others."""
    total = math.fsum(weights)
    largest = max(weights)
    if largest <= MAX_WEIGHT_FRACTION * total or len(weights) == 1:
        return weights
    rest = math.fsum(weight for weight in weights if weight < largest)
    fractions = [
        MAX_WEIGHT_FRACTION if weight == largest else (1 - MAX_WEIGHT_FRACTION) * weight / rest for weight in weights
    ]
    return [total * fraction for fraction in fractions]


def whole_weights(updates: Sequence[Update], version: int, corrects_steps: bool) -> list[int]:
    """Return the `weights` in fixed point. Each is at least 1, or the sum would be of fewer members than it seems."""
    return [max(1, round(math.ldexp(weight, WEIGHT_BITS))) for weight in weights(updates, version, corrects_steps)]


def co_op_fraction(plan: FederatedPlan, ticket: Ticket, version: int) -> float:
    """Return the fraction of the next model that comes from the gateway's own, as in Algorithm 2."""
    age = plan.least_age + max(0, version - ticket.eligible_at)
    return 1 / math.sqrt(1 + age)


def learning_rate(plan: FederatedPlan, version: int) -> float:
    """Return the decayed rate for training that starts from a version."""
    return plan.learning_rate / (1 + plan.rate_decay * version)


def full_steps(plan: FederatedPlan, rows: int) -> int:
    """Return the steps in one complete local job, at a gateway with this many rows."""
    counted_rows = min(rows, plan.most_rows)
    return plan.epochs * math.ceil(counted_rows / plan.batch_size)


def verdict(plan: FederatedPlan, ticket: Ticket, news: News, steps: int, full: int, seconds: float) -> Verdict:
    """Decide what a gateway does between two batches, after `steps` steps and `seconds`. A local job has `full`."""
    if plan.strategy == "co-op" and steps % full:  # CO-OP decides only between whole local jobs
        return "train"
    if news.version > ticket.stale_after:
        return "discard"
    is_past_deadline = seconds >= (news.deadline_seconds or math.inf)
    if plan.strategy == "infemo" and steps > 0 and is_past_deadline:
        return "upload"
    is_overactive = news.version < ticket.eligible_at and not news.waived
    local_jobs = _MAX_LOCAL_JOBS[plan.strategy] if is_overactive else 1
    return "train" if steps < local_jobs * full else "upload"
