"""Starts a federated job: asks the gateways what they offer, agrees on one model, and submits the plan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...learning.federated import arrays, planning, rules
from ...learning.federated.options import FederatedOptions
from ...learning.learners.registry import settings_of
from ...learning.privacy.accounting import over_budget
from ...learning.privacy.options import Privacy, needs_exact
from ...party import contexts
from ...schemas import federation
from ...schemas.control import Done
from ...schemas.errors import InputError, NotPermittedError, UnreachableError
from ...schemas.federation import MIN_SUM_MEMBERS, SUGGEST, FederatedPlan, Federation, ModelLayout, Offerings
from ...schemas.wire import Signed, check_name
from ...schemas.wording import action, option, phrase
from ...tables.columns import Warn
from ...tables.encoding import Summary
from ...tables.pooling.offered import OfferCard, agree
from ...tables.pooling.options import Pooling
from ...tables.units import shape_of
from ..connection import Connection, new_job_id
from .federated import FederatedJob


class StartedFederatedJob(FederatedJob):
    """A federated job in the hands of the client that planned it."""

    def __init__(self, connection: Connection, signed: Signed, summary: Summary | None) -> None:
        super().__init__(connection, signed)
        self.summary = summary
        """The columns and classes that were agreed, and what was left out. None if the gateways bring a model."""


def _fetch_offers(connection: Connection, task: str, warn: Warn) -> dict[str, OfferCard]:
    """Return what each gateway offers this user under a task's name."""
    keyring = connection.keyring
    order = connection.order("describe", check_name(task))
    connection.rpc.refresh()
    found = connection.ask(federation.DescribeTask(order=order), Offerings)
    offers = {}
    for gateway, offering in found.offerings.items():
        if offering.sealed:
            card = keyring.unseal(gateway, contexts.offering(order.content), offering.sealed)
            offers[gateway] = OfferCard.unpack(card)
        elif offering.trouble:
            warn(f"{gateway} is left out. {offering.trouble}")
    silent = ", ".join(found.silent)
    if silent and not offers:
        raise UnreachableError(f"No answer from {silent}, and no other gateway offers {task}.")
    if silent:
        warn(f"No answer from {silent}, so the job does without.")
    if not offers:
        raise InputError(
            f"No gateway offers {task} to {keyring.name}.",
            remedy=phrase("An operator does that with {}.", action("offer")),
        )
    return offers


def _allowing_plain_updates(offers: dict[str, OfferCard], warn: Warn) -> dict[str, OfferCard]:
    """Return the offers that CO-OP may use."""
    willing = {gateway: offer for gateway, offer in offers.items() if offer.plain_updates}
    if len(willing) < len(offers):
        unwilling = ", ".join(gateway for gateway in offers if gateway not in willing)
        reason = phrase(
            "CO-OP shows each update to the coordinator, and {} did not pass {allow_plain_updates}.", unwilling
        )
        if len(willing) < 2:
            raise NotPermittedError(reason, field="strategy", remedy=phrase("Use another {strategy}."))
        warn(phrase("{} They are left out.", reason))
    return willing


def _allowing_cost(offers: dict[str, OfferCard], task: str, rho: int, warn: Warn) -> dict[str, OfferCard]:
    """Return the offers that have room for a private job, or with a rho of 0 those that allow an exact one."""
    errors = {}
    for gateway, offer in offers.items():
        if not rho and not offer.allows_exact:
            errors[gateway] = NotPermittedError(
                f"{gateway} does not allow exact results.",
                field="exact",
                remedy=phrase("Its operator can offer {} again with {allow_exact}.", task),
            )
        elif rho and offer.budget and offer.budget.spent + rho > offer.budget.total:
            errors[gateway] = over_budget(f"{task} at {gateway}", offer.budget.total, offer.budget.spent, rho)
    if errors and len(offers) - len(errors) < MIN_SUM_MEMBERS:
        raise next(iter(errors.values()))
    for error in errors.values():
        warn(phrase("{} The job does without that gateway.", error.cause))
    return {gateway: offer for gateway, offer in offers.items() if gateway not in errors}


def _warn_of_lowered_weights(plan: FederatedPlan, rows: dict[str, int], warn: Warn) -> None:
    """Name each gateway that will weigh less than its rows."""
    reason = "so that smaller gateways can hide the update"
    if large := [gateway for gateway, count in rows.items() if count > plan.most_rows]:
        warn(f"{', '.join(large)} will count as {plan.most_rows:,} rows, {reason}.")
    counted = {gateway: min(count, plan.most_rows) for gateway, count in rows.items()}
    largest = max(counted, key=counted.__getitem__)
    if plan.ending == "converged" and counted[largest] > rules.MAX_WEIGHT_FRACTION * sum(counted.values()):
        warn(f"{largest} will count as {rules.MAX_WEIGHT_FRACTION:.0%} of the rows, {reason}. The fit is weighted.")


def _common_layout(offers: dict[str, OfferCard], task: str) -> ModelLayout | None:
    """Return the arrays of the model that all gateways bring, or None if they all offer tables."""
    first = next(iter(offers))
    layout = offers[first].layout
    for gateway, offer in offers.items():
        if bool(offer.layout) != bool(layout):
            raise InputError(f"One of {first} and {gateway} offers a table as {task}, and the other a class.")
        if layout and offer.layout and offer.layout != layout:
            problem = arrays.difference(layout, offer.layout) or "other arrays are averaged"
            raise InputError(f"{gateway} has another model than {first}: {problem}.")
    return layout


def submit_federated(
    connection: Connection,
    task: str,
    options: FederatedOptions,
    ignore: Sequence[str],
    pooling: Pooling,
    privacy: Privacy,
    warn: Warn,
) -> StartedFederatedJob:
    """Plan a job for the gateways that offer a task, and submit it."""
    keyring = connection.keyring
    job_id = new_job_id()
    offers = _fetch_offers(connection, task, warn)
    # The built-in task has a few weights, and no form with noise.
    rho = privacy.rho(uses_others_rows=task != SUGGEST)
    if rho and _common_layout(offers, task):
        raise needs_exact("An operator's own class")
    offers = _allowing_cost(offers, task, rho, warn)
    if options.strategy == "co-op" and not rho:
        offers = _allowing_plain_updates(offers, warn)
    rows = {gateway: offer.rows for gateway, offer in offers.items()}

    layout = _common_layout(offers, task)
    settings = None
    summary = None
    private_steps = None
    encodings = {}
    if layout:
        if options.learner or options.hidden or ignore:
            raise InputError(
                f"The gateways bring their own model for {task}.",
                remedy=phrase("Leave out {learner}, {hidden} and {ignore}."),
            )
        plan = planning.plan(options, rows)
    else:
        pool = agree(offers, ignore, private=rho > 0)
        pool.check_agreement(pooling.sites_differ)
        encoding = pool.encoding
        summary = pool.summary(dropped=0)
        shape = shape_of(encoding, sum(rows.values()))
        if rho:
            people = sum(min(offer.rows, offer.people or offer.rows) for offer in offers.values())
            plan, learner, private_steps = planning.plan_private(options, rows, replace(shape, people=people), rho)
        else:
            learner = planning.table_learner(options, shape)
            plan = planning.plan(options, rows, learner.learning_rate)
        settings = settings_of(learner)
        layout = arrays.layout_of({name: np.empty(shape) for name, shape in learner.layout.items()})
        context = contexts.encoding(job_id)
        encodings = {name: keyring.seal(name, context, encoding.pack()) for name in (*offers, keyring.name)}

    reason = phrase("without {exact} each merge takes one step") if rho else "a linear model is fitted"
    for name in planning.without_effect(options, is_private=rho > 0):
        warn(phrase("{} has no effect, because {} on all rows of all gateways.", option(name), reason))
    _warn_of_lowered_weights(plan, rows, warn)
    job = Federation(
        id=job_id,
        submitter=keyring.name,
        task=task,
        plan=plan,
        layout=layout,
        rows=sum(rows.values()),
        training=settings,
        encodings=encodings,
        privacy=private_steps,
        purpose=privacy.purpose,
    )
    signed = keyring.sign(job)
    connection.ask(federation.SubmitFederation(job=signed), Done)
    return StartedFederatedJob(connection, signed, summary)
